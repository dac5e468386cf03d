// Discarding deletes a run's branch and patch. A private ref holds its commits until the run is pruned, for `undo`.
import { existsSync } from "node:fs";
import { rename } from "node:fs/promises";
import pLimit from "p-limit";
import type { Worktree } from "../../domain/changes/worktree.ts";
import type { RunRecord } from "../../domain/record.ts";
import { sharedGit } from "../../git/git.ts";
import { unlessMissing } from "../../shared/errors.ts";
import type { RunStore } from "../../store/run-store.ts";
import { branchTip, deleteSavedBranches, restoreBranches } from "../../worktrees/branches.ts";
import { privateRef } from "../../worktrees/refs.ts";
import { writeChanges } from "../../worktrees/save/record-work.ts";
import { type Resolutions, refused } from "./context.ts";

const AT_ONCE = 8;

/** All the runs must be of one repository. A worktree that had to be kept stays, with its branch, until it is pruned. */
export async function discard(runs: (RunRecord & { checkout: Worktree })[], store: RunStore): Promise<Resolutions> {
  const tips = await holdCommits(runs.map(({ checkout: worktree }) => worktree));
  const refusals = await deleteSavedBranches(
    runs.map(({ checkout: worktree }) => worktree).filter(({ phase }) => phase === "removed"),
  );
  const discarded = runs
    .map((run, at) => ({ ...run, tip: tips[at] }))
    .filter(({ checkout: worktree }) => !refusals.has(worktree));
  await store.amendAll(
    discarded.map(({ id, checkout: worktree, changes, tip }) => ({
      id,
      change: () => ({
        checkout: undefined,
        worktree: undefined,
        changes: undefined,
        wasDiscarded: true,
        discarded: { checkout: worktree, changes, tip },
      }),
    })),
  );
  await pLimit(AT_ONCE).map(
    discarded,
    ({ changes }) => changes && rename(changes.patch, setAside(changes.patch)).catch(unlessMissing),
  );
  return new Map(
    runs.map(({ id, checkout: worktree }) => [
      id,
      refusals.has(worktree) ? refused(refusals.get(worktree)) : { outcome: "discarded" },
    ]),
  );
}

/** A patch is kept for an undo, since the process that undoes may not know the credentials that are masked in it. */
function setAside(patch: string): string {
  return `${patch}.discarded`;
}

/** Brings discarded changes back, with their branches and patches. */
export async function restore(runs: RunRecord[], store: RunStore): Promise<Resolutions> {
  const resolutions: Resolutions = new Map();
  await pLimit(AT_ONCE).map(runs, async ({ id, discarded }) => {
    if (!discarded) return;
    const { checkout, changes, tip } = discarded;
    try {
      if (changes) {
        if (existsSync(setAside(changes.patch))) await rename(setAside(changes.patch), changes.patch);
        else await writeChanges(checkout, changes);
        if (!changes.credentialIn) await restoreBranches([{ ...checkout, tip }]);
      }
      const worktree = checkout.phase === "removed" ? undefined : { path: checkout.path, branch: checkout.branch };
      await store.amend(id, () => ({ checkout, changes, worktree, wasDiscarded: undefined, discarded: undefined }));
      resolutions.set(id, { outcome: "undone", files: changes?.files });
    } catch (error) {
      resolutions.set(id, refused(error));
    }
  });
  return resolutions;
}

/** Resolves to each branch's tip, which may have commits that the user added. */
async function holdCommits(checkouts: Worktree[]): Promise<(string | undefined)[]> {
  const [first] = checkouts;
  if (!first || !existsSync(first.commonDir)) return [];
  const git = sharedGit(first);
  const resolve = (nameOf: (worktree: Worktree) => string): Promise<(string | undefined)[]> =>
    git.resolveAll(checkouts.map(nameOf));
  const [branches, saved] = await Promise.all([
    resolve(({ branch }) => `refs/heads/${branch}`),
    resolve(({ saved }) => `${saved}^{commit}`),
  ]);
  const refs = checkouts.flatMap((worktree, at): [string, string | undefined][] =>
    saved[at]
      ? [
          [privateRef(worktree), saved[at]],
          [privateRef(worktree, "discarded"), branches[at] ?? saved[at]],
        ]
      : [],
  );
  await git.updateRefs(refs);
  return checkouts.map((worktree, at) => branches[at] ?? branchTip(worktree));
}
