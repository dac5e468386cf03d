import type { RunRecord } from "../domain/record.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import { RUN_MARKER } from "../shared/process-id.ts";
import type { RunStore } from "../store/run-store.ts";

/** A command in a subagent's shell may apply or discard the changes of that subagent's own runs only. */
export async function checkOwnership(store: RunStore, { id, parent }: RunRecord): Promise<void> {
  const enclosing = process.env[RUN_MARKER];
  if (enclosing && enclosing !== parent && (await store.find(enclosing).catch(ignore)))
    throw new SubagentError("AGENT_FAILED", `Run ${id} is not one of yours, so leave its changes to the user.`);
}
