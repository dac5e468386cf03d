import { ignore, SubagentError } from "../../protocol/errors.ts";
import { RUN_MARKER } from "../../protocol/process-id.ts";
import type { RunRecord } from "../shapes/record.ts";
import type { Archive } from "./archive.ts";

/** A command in a subagent's shell may apply or discard the changes of that subagent's own runs only. */
export async function checkMayResolve(archive: Archive, { id, parent }: RunRecord): Promise<void> {
  const enclosing = process.env[RUN_MARKER];
  if (enclosing && enclosing !== parent && (await archive.find(enclosing).catch(ignore)))
    throw new SubagentError("AGENT_FAILED", `Run ${id} is not one of yours, so leave its changes to the user.`);
}
