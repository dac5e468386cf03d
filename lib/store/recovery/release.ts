import type { BatchRecord } from "../../domain/batch.ts";
import type { Owner } from "../../domain/owner.ts";
import { SubagentError } from "../../shared/errors.ts";
import { clip } from "../../shared/text/wording.ts";
import { describeOwner, isDead, sharesProcesses } from "../../system/processes/owners.ts";
import type { Database } from "../database/database.ts";
import type { RunStore } from "../run-store.ts";

/** A run or a batch that has an owner. */
interface Held {
  table: "run" | "batch";
  id: string;
  entry: { owner: Owner };
}

interface Released {
  runs: string[];
  batches: string[];
}

/** Releases everything held by the owner of this run or batch, once the user has confirmed that it has exited. */
export async function releaseOwnerOf(store: RunStore, prefix: string): Promise<Released> {
  await store.importFolders();
  const db = await store.open();
  const matches = allHeld(db).filter(({ id }) => prefix !== "" && id.startsWith(prefix.toLowerCase()));
  const owner = matches.length === 1 ? matches[0]?.entry.owner : undefined;
  if (!owner) {
    const problem = matches.length === 0 ? "No process holds a run or batch with that ID" : "Give more of the ID";
    throw new SubagentError("RUN_NOT_FOUND", `"${clip(prefix, 64)}": ${problem}.`);
  }
  if (sharesProcesses(owner) && !(await isDead(owner)))
    throw new SubagentError("AGENT_FAILED", `It belongs to ${describeOwner(owner)}, which is alive. Stop it there.`);

  const freed = await db.transact((put) => {
    const owned = allHeld(db).filter(({ entry }) => entry.owner.token === owner.token);
    for (const { table, id, entry } of owned) put([table, id], { ...entry, owner: { ...owner, isReleased: true } });
    return owned;
  });
  await store.reconcileAll();
  const idsIn = (table: Held["table"]): string[] => freed.filter((item) => item.table === table).map(({ id }) => id);
  return { runs: idsIn("run"), batches: idsIn("batch") };
}

function allHeld(db: Database): Held[] {
  const heldIn = (table: Held["table"], ids: string[]): Held[] =>
    ids.flatMap((id) => {
      const entry = db.get<Pick<BatchRecord, "owner">>([table, id]);
      return entry?.owner ? [{ table, id, entry: { ...entry, owner: entry.owner } }] : [];
    });
  return [...heldIn("run", db.openIds()), ...heldIn("batch", db.batchIds())];
}
