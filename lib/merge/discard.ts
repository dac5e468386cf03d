// Discarding deletes a run's branch and patch. A private ref holds its commits until the run is pruned, for `undo`.
import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import pLimit from "p-limit";
import type { Checkout } from "../domain/checkout.ts";
import type { RunRecord } from "../domain/record.ts";
import type { History } from "../runs/history.ts";
import { deleteSavedBranches, restoreBranches } from "../worktrees/branches.ts";
import { sharedGit } from "../worktrees/git.ts";
import { privateRef } from "../worktrees/publish.ts";
import { branchTip, removeWorktree } from "../worktrees/remove.ts";
import { type Resolutions, refused } from "./context.ts";

const AT_ONCE = 8;

/** All the runs must be of one repository. A worktree that had to be kept is removed too, and cannot be restored. */
export async function discard(runs: (RunRecord & { checkout: Checkout })[], history: History): Promise<Resolutions> {
  const resolutions: Resolutions = new Map(runs.map(({ id }) => [id, { outcome: "discarded" }]));
  const eachLeft = (step: (run: (typeof runs)[number], at: number) => Promise<unknown>): Promise<unknown> =>
    pLimit(AT_ONCE).map(
      runs,
      (run, at) =>
        resolutions.get(run.id)?.code ?? step(run, at).catch((error) => resolutions.set(run.id, refused(error))),
    );

  await eachLeft(async ({ checkout }) => checkout.phase === "removed" || removeWorktree(checkout));
  const tips = await holdCommits(runs.map(({ checkout }) => checkout));
  const kept = await deleteSavedBranches(
    runs.flatMap(({ id, checkout }) => (resolutions.get(id)?.code ? [] : checkout)),
  );
  await eachLeft(async ({ id, checkout, changes }, at) => {
    if (kept.has(checkout)) throw kept.get(checkout);
    const discarded = changes && { checkout: { ...checkout, phase: "removed" as const }, changes, tip: tips[at] };
    await history.amend(id, () => ({
      checkout: undefined,
      worktree: undefined,
      changes: undefined,
      wasDiscarded: true,
      discarded,
    }));
    if (changes) await rm(changes.patch, { force: true });
  });
  return resolutions;
}

/** Brings discarded changes back, with their branches and patches. */
export async function restore(runs: RunRecord[], history: History): Promise<Resolutions> {
  const resolutions: Resolutions = new Map();
  await pLimit(AT_ONCE).map(runs, async ({ id, discarded }) => {
    if (!discarded) return;
    const { checkout, changes, tip } = discarded;
    try {
      await writeFile(changes.patch, "", { mode: 0o600 });
      await sharedGit(checkout).writePatch(checkout.base as string, checkout.saved as string, changes.patch);
      await restoreBranches([{ ...checkout, tip }]);
      await history.amend(id, () => ({ checkout, changes, wasDiscarded: undefined, discarded: undefined }));
      resolutions.set(id, { outcome: "undone", files: changes.files });
    } catch (error) {
      resolutions.set(id, refused(error));
    }
  });
  return resolutions;
}

/** Resolves to each branch's tip, which may have commits that the user added. */
async function holdCommits(checkouts: Checkout[]): Promise<(string | undefined)[]> {
  const [first] = checkouts;
  if (!first || !existsSync(first.commonDir)) return [];
  const git = sharedGit(first);
  const resolve = (nameOf: (checkout: Checkout) => string): Promise<(string | undefined)[]> =>
    git.resolveAll(checkouts.map(nameOf));
  const [branches, saved] = await Promise.all([
    resolve(({ branch }) => `refs/heads/${branch}`),
    resolve(({ saved }) => `${saved}^{commit}`),
  ]);
  const refs = checkouts.flatMap((checkout, at): [string, string | undefined][] =>
    saved[at]
      ? [
          [privateRef(checkout), saved[at]],
          [privateRef(checkout, "discarded"), branches[at] ?? saved[at]],
        ]
      : [],
  );
  await git.updateRefs(refs);
  return checkouts.map((checkout, at) => branches[at] ?? branchTip(checkout));
}
