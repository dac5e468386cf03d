import { ignore } from "../../protocol/errors.ts";
import { endCommands, type Trail } from "../processes/commands.ts";
import type { RunFolders } from "../store/folders.ts";
import type { RunRecord } from "./record.ts";

/** The last step of every run, whether its owner takes it or a later manager. Returns the record without an owner. */
export async function cleanUp(record: RunRecord, trail: Trail | undefined, _folders: RunFolders): Promise<RunRecord> {
  if (trail) await endCommands(trail).catch(ignore);
  return { ...record, owner: undefined, commands: undefined };
}
