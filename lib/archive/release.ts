import { SubagentError } from "../../protocol/errors.ts";
import { describeOwner, isDead, sharesProcesses } from "../processes/owners.ts";
import type { BatchRecord, Owner } from "../shapes/owner.ts";
import { clip } from "../text/wording.ts";
import type { Archive } from "./archive.ts";

export interface Released {
  runs: string[];
  batches: string[];
}

/** Takes the user's word that the owner of this run or batch has ended, for everything that it owned. */
export async function releaseOwnerOf(archive: Archive, prefix: string): Promise<Released> {
  await archive.importFolders();
  const store = await archive.open();
  const held = (): { table: "run" | "batch"; id: string; entry: { owner: Owner } }[] =>
    (["run", "batch"] as const).flatMap((table) =>
      (table === "run" ? store.openIds() : store.batchIds()).flatMap((id) => {
        const entry = store.get<Pick<BatchRecord, "owner">>([table, id]);
        return entry?.owner ? [{ table, id, entry: { ...entry, owner: entry.owner } }] : [];
      }),
    );
  const matches = held().filter(({ id }) => prefix !== "" && id.startsWith(prefix.toLowerCase()));
  const owner = matches.length === 1 ? matches[0]?.entry.owner : undefined;
  if (!owner) {
    const problem = matches.length === 0 ? "No process holds a run or batch with that ID" : "Give more of the ID";
    throw new SubagentError("RUN_NOT_FOUND", `"${clip(prefix, 64)}": ${problem}.`);
  }
  if (sharesProcesses(owner) && !(await isDead(owner)))
    throw new SubagentError("AGENT_FAILED", `It belongs to ${describeOwner(owner)}, which is alive. Stop it there.`);

  const freed = await store.decide((put) => {
    const owned = held().filter(({ entry }) => entry.owner.token === owner.token);
    for (const { table, id, entry } of owned) put([table, id], { ...entry, owner: { ...owner, isReleased: true } });
    return owned;
  });
  await archive.reconcileAll();
  const idsIn = (table: string): string[] => freed.filter((item) => item.table === table).map(({ id }) => id);
  return { runs: idsIn("run"), batches: idsIn("batch") };
}
