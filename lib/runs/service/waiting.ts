import { setMaxListeners } from "node:events";
import type { WaitRequest } from "../../domain/request.ts";
import type { RunDetail } from "../../domain/views.ts";
import { after, onAbort, unlessAborted } from "../../shared/async.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import type { RunsById } from "./run-access.ts";

/** The runs that have settled by the end of the wait, in the order given. */
export async function waitFor(
  runs: RunsById,
  { ids: prefixes, any, timeoutMs }: WaitRequest,
  signal?: AbortSignal,
): Promise<RunDetail[]> {
  const ids = [...new Set(await Promise.all(prefixes.map((prefix) => runs.completeId(prefix))))];
  const known = await Promise.all(ids.map((id) => runs.inspect(id)));
  const waitEnded = new AbortController();
  setMaxListeners(0, waitEnded.signal);
  const cancellers = [
    onAbort(signal, () => waitEnded.abort()),
    timeoutMs ? after(timeoutMs, () => waitEnded.abort()) : ignore,
  ];
  const settled = new Map<string, RunDetail>();
  const waits = ids.map(async (id) => settled.set(id, await runs.wait(id, waitEnded.signal)));
  const alreadySettled = waits.filter((_, at) => known[at]?.state !== "running");
  const enough = (): Promise<unknown> => {
    if (!any) return Promise.all(waits);
    return alreadySettled.length > 0 ? Promise.all(alreadySettled) : Promise.race(waits);
  };
  try {
    await unlessAborted(waitEnded.signal, enough());
  } finally {
    // The abort below rejects the waits that are left.
    for (const wait of waits) wait.catch(ignore);
    for (const cancel of cancellers) cancel();
    waitEnded.abort();
  }
  if (signal?.aborted) throw new SubagentError("CANCELLED", "The wait was cancelled. The runs go on.");
  return ids.flatMap((id) => settled.get(id) ?? []);
}
