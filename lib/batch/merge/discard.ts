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
import type { MergeRequest } from "./context.ts";
import { repairsAndReplacedOf, repairsOf } from "./related-runs.ts";
import { type Resolutions, type Resolved, refused } from "./resolution.ts";

const AT_ONCE = 8;

/** What a record keeps of discarded changes. */
type Discarded = NonNullable<RunRecord["discarded"]>;

/** All the runs must be of one repository. A worktree that had to be kept stays, with its branch, until it is pruned. */
export async function discard(records: RunRecord[], store: RunStore): Promise<Resolutions> {
  const runs = records.flatMap(({ id, checkout: worktree, changes }) => (worktree ? [{ id, worktree, changes }] : []));
  const worktrees = runs.map(({ worktree }) => worktree);
  const tips = await holdCommits(worktrees);
  const refusals = await deleteSavedBranches(worktrees.filter(({ phase }) => phase === "removed"));

  const discarded = runs.filter(({ worktree }) => !refusals.has(worktree));
  await store.amendAll(
    discarded.map(({ id, worktree, changes }) => ({
      id,
      change: () => ({
        checkout: undefined,
        worktree: undefined,
        changes: undefined,
        wasDiscarded: true,
        discarded: { checkout: worktree, changes, tip: tips.get(worktree) },
      }),
    })),
  );
  const patches = discarded.flatMap(({ changes }) => changes?.patch ?? []);
  await pLimit(AT_ONCE).map(patches, (patch) => rename(patch, setAside(patch)).catch(unlessMissing));

  const resolutions: Resolutions = new Map();
  for (const { id, worktree } of runs)
    resolutions.set(id, refusals.has(worktree) ? refused(refusals.get(worktree)) : { outcome: "discarded" });
  return resolutions;
}

/** Discards the repairs of the runs that were not refused, and for a batch also the attempts that those replaced. */
export async function discardRelated(all: Resolved[], { store, options }: MergeRequest): Promise<void> {
  const runs = all.flatMap(({ record, outcome }) => (record && outcome !== "refused" ? [record] : []));
  const related = options.isBatch ? await repairsAndReplacedOf(runs, store) : await repairsOf(runs, store);
  for (const inRepository of Map.groupBy(related, ({ checkout: worktree }) => worktree?.commonDir).values())
    await discard(inRepository, store);
}

/** Brings back the discarded changes of the runs and of their repairs, with their branches and patches. */
export async function undoDiscards(runs: RunRecord[], store: RunStore): Promise<Resolutions> {
  const resolutions: Resolutions = new Map();
  await pLimit(AT_ONCE).map([...(await repairsOf(runs, store)), ...runs], async ({ id, discarded }) => {
    if (!discarded) return;
    try {
      await restore(id, discarded, store);
      resolutions.set(id, { outcome: "undone", files: discarded.changes?.files });
    } catch (error) {
      resolutions.set(id, refused(error));
    }
  });
  return resolutions;
}

async function restore(id: string, { checkout: worktree, changes, tip }: Discarded, store: RunStore): Promise<void> {
  if (changes) {
    if (existsSync(setAside(changes.patch))) await rename(setAside(changes.patch), changes.patch);
    else await writeChanges(worktree, changes);
    if (!changes.credentialIn) await restoreBranches([{ ...worktree, tip }]);
  }
  await store.amend(id, () => ({
    checkout: worktree,
    changes,
    worktree: worktree.phase === "removed" ? undefined : { path: worktree.path, branch: worktree.branch },
    wasDiscarded: undefined,
    discarded: undefined,
  }));
}

/** A patch is kept for an undo, since the process that undoes may not know the credentials that are masked in it. */
function setAside(patch: string): string {
  return `${patch}.discarded`;
}

/** Points private refs at the runs' commits. Resolves to each branch's tip, which may have commits that the user added. */
async function holdCommits(worktrees: Worktree[]): Promise<Map<Worktree, string | undefined>> {
  const [first] = worktrees;
  if (!first || !existsSync(first.commonDir)) return new Map();
  const git = sharedGit(first);
  const [tips, savedCommits] = await Promise.all([
    git.resolveAll(worktrees.map(({ branch }) => `refs/heads/${branch}`)),
    git.resolveAll(worktrees.map(({ saved }) => `${saved}^{commit}`)),
  ]);
  const refs: [ref: string, commit: string][] = [];
  for (const [at, worktree] of worktrees.entries()) {
    const saved = savedCommits[at];
    if (saved) refs.push([privateRef(worktree), saved], [privateRef(worktree, "discarded"), tips[at] ?? saved]);
  }
  await git.updateRefs(refs);
  return new Map(worktrees.map((worktree, at) => [worktree, tips[at] ?? branchTip(worktree)]));
}
