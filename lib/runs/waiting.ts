import { setMaxListeners } from "node:events";
import type { WaitRequest } from "../domain/request.ts";
import type { RunDetail } from "../domain/views.ts";
import { after, onAbort, unlessAborted } from "../shared/async.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import type { Manager } from "./manager.ts";
/** The runs that have settled by the end of the wait, in the order given. */
export async function waitFor(
  manager: Manager,
  { ids: starts, any, timeoutMs }: WaitRequest,
  signal?: AbortSignal,
): Promise<RunDetail[]> {
  const ids = [...new Set(await Promise.all(starts.map((start) => manager.completeId(start))))];
  const known = await Promise.all(ids.map((id) => manager.inspect(id)));
  const over = new AbortController();
  setMaxListeners(0, over.signal);
  const stops = [onAbort(signal, () => over.abort()), timeoutMs ? after(timeoutMs, () => over.abort()) : ignore];
  const settled = new Map<string, RunDetail>();
  const waits = ids.map(async (id) => settled.set(id, await manager.wait(id, over.signal)));
  const ended = waits.filter((_, at) => known[at]?.state !== "running");
  try {
    await unlessAborted<unknown>(
      over.signal,
      any && ended.length === 0 ? Promise.race(waits) : Promise.all(any ? ended : waits),
    );
  } finally {
    for (const wait of waits) wait.catch(ignore);
    for (const stop of stops) stop();
    over.abort();
  }
  if (signal?.aborted) throw new SubagentError("CANCELLED", "The wait was cancelled. The runs go on.");
  return ids.flatMap((id) => settled.get(id) ?? []);
}
