import { endings } from "../../protocol/endings.ts";
import { endCommands } from "../processes/commands.ts";
import { isDead, sharesProcesses } from "../processes/owners.ts";
import type { Owner } from "../shapes/owner.ts";
import { needsAttention, type RunRecord, withWarning } from "../shapes/record.ts";
import { settled } from "../shapes/states.ts";
import type { RunFolders } from "../store/folders.ts";
import type { Store } from "../store/store.ts";
import { cleanUp, trailOf } from "./clean-up.ts";

/** Finishes what a dead owner could not, and returns the record as it then stands. A live owner's run is left alone. */
export async function reconcile(seen: RunRecord, self: Owner, store: Store, folders: RunFolders): Promise<RunRecord> {
  const previous = seen.owner;
  if (!needsAttention(seen) || (previous && !(await isDead(previous)))) return seen;

  // When the owner's last commit failed, the outcome may still have reached the folder.
  const filed = seen.state === "running" ? await folders.read(seen.id) : undefined;
  const kept = filed?.record.state === "running" ? undefined : filed;
  // The record may have passed through other managers, so its commands can be older than its last owner.
  const trail = previous && sharesProcesses(previous) ? { ...trailOf(seen), since: 0 } : undefined;
  // This needs no commit, so it is done even on a full disk.
  const ended = withWarning(kept?.record ?? settled(seen, endings.interrupted()), trail && (await endCommands(trail)));
  // Managers race for this, and a read may be stale, so the claim is decided inside a write transaction.
  const claimed = await store.saveIf(
    { record: { ...ended, owner: self, commands: undefined }, value: kept?.value },
    (current) => current?.state === seen.state && current.owner?.token === previous?.token && needsAttention(current),
  );
  if (!claimed) return store.record(seen.id) ?? seen;

  const commit = async (record: RunRecord): Promise<void> => {
    await Promise.all([store.save({ record }), folders.write({ record, value: store.value(seen.id) })]);
  };
  const record = await cleanUp({ ...ended, owner: self }, { trail: undefined, folder: folders.path(seen.id), commit });
  await commit(record);
  return record;
}
