import type { Claim } from "../../domain/batch.ts";
import type { StoredBatch } from "../../store/stored-batch.ts";
import { earlierResults } from "../input/earlier-results.ts";
import { rowDigest, type Task } from "../task.ts";
import { isSameTask, requestDigest } from "./claim.ts";

/** Finds a task's claim by its row. A task with no key is stored under its first prompt, which a new template changes. */
export class RowIndex {
  readonly #stored: StoredBatch;
  /** By the digest of a row, and of each request that a run was kept for. */
  readonly #identities = new Map<string, Set<string>>();
  /** Claims from 0.2.0 have no row. These come from the batch's output, by run ID. */
  #writtenRows: Map<string, string> | undefined;
  readonly #used = new Set<string>();

  static async read(stored: StoredBatch, out: string | undefined): Promise<RowIndex> {
    const index = new RowIndex(stored);
    for await (const [identity, claim] of stored.claimsByIdentity()) {
      if (!claim.row) index.#writtenRows ??= await rowsIn(out);
      // The attempts of `bestOf` add a third part to their task's identity.
      const ofTask = identity.split("/", 2).join("/");
      for (const digest of [index.rowOf(claim), ...(claim.keptFor ?? [])]) {
        if (!digest) continue;
        const identities = index.#identities.get(digest) ?? new Set<string>();
        index.#identities.set(digest, identities.add(ofTask));
      }
    }
    return index;
  }

  private constructor(stored: StoredBatch) {
    this.#stored = stored;
  }

  rowOf(claim: Claim): string | undefined {
    return claim.row ?? this.#writtenRows?.get(claim.runId);
  }

  /** The identity under which the task is stored. Call it once for each task, since no two may share one. */
  take(task: Task): string {
    if (!task.row) return task.identity;
    const own = this.#stored.claim(task.identity) ?? this.#stored.claim(`${task.identity}/0`);
    const ofRow = [task.row, requestDigest(task)].flatMap((digest) => [...(this.#identities.get(digest) ?? [])]);
    const isOwnClaimRight = ofRow.includes(task.identity) || (own && isSameTask(task, own));
    const candidates = isOwnClaimRight ? [task.identity, ...ofRow] : [...ofRow, task.identity];
    const identity = candidates.find((other) => !this.#used.has(other)) ?? `${task.identity}+${task.row}`;
    this.#used.add(identity);
    return identity;
  }
}

async function rowsIn(out: string | undefined): Promise<Map<string, string>> {
  const rows = new Map<string, string>();
  for await (const { id, input, attempts = [{ id }] } of earlierResults(out))
    for (const attempt of attempts) if (attempt.id) rows.set(attempt.id, rowDigest(input));
  return rows;
}
