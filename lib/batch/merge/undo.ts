// An undo is a merge too. Each apply left two commits for each run, and the opposite of their difference goes through a
// merge queue onto the present files. So it keeps what the user has done since, and is refused where that overlaps.

import { existsSync } from "node:fs";
import { type InFiles, inFiles, type Place, UNLOGGED, type Written } from "../../domain/changes/applied.ts";
import type { RunAndPlace } from "../../domain/changes/log-entry.ts";
import { shortId } from "../../domain/views.ts";
import type { Git } from "../../git/git.ts";
import { currentBranch } from "../../git/head.ts";
import { removeSameLines } from "../../git/merge/hunk-rules.ts";
import { messageOf } from "../../shared/errors.ts";
import { listed } from "../../shared/text/wording.ts";
import { restoreBranches } from "../../worktrees/branches.ts";
import type { ChangedRun, MergeContext } from "./context.ts";
import { remindToInstall } from "./files/install-reminder.ts";
import { originalsIn } from "./files/originals.ts";
import { changeFiles, type Snapshot, warnOfCaveats } from "./files/transaction.ts";
import { Presence } from "./presence.ts";
import { MergeQueue, type Rejection, wasAlreadyThere } from "./queue/queue.ts";
import { findRecords } from "./related-runs.ts";
import { type Resolution, type Resolutions, refused } from "./resolution.ts";
import { pathsOf, type Submission, submissionsOf, versionOf } from "./submission.ts";

/** A run, and the apply of it that is to be undone. */
interface Undo<Kind extends InFiles = InFiles> {
  run: ChangedRun;
  place: Kind;
}

/** Takes applied changes back out of the user's files, the latest first. */
export async function undoApplies(runs: ChangedRun[], context: MergeContext): Promise<Resolutions> {
  const { git, log, signal, options, target } = context;
  const branch = await currentBranch(git);
  const undos: Undo[] = [];
  const elsewhere: Resolutions = new Map();
  for (const run of runs) {
    const place = placeToUndo(run, target.root, branch);
    if (place) undos.push({ run, place });
    else elsewhere.set(run.id, onlyElsewhere(run, target.root));
  }
  const reversible = undos.filter(isReversible).toReversed().sort(latestFirst);
  const unreadable: Resolutions = new Map();
  const submissions = await reversalsOf(reversible, unreadable, git);

  const { merged, caveats } = await changeFiles(
    {
      paths: () => submissions.flatMap(pathsOf),
      async merge(snapshot) {
        const queue = new MergeQueue(git, snapshot.tree, { isForDisk: true, hunkRule: removeSameLines, signal });
        await queue.add(submissions);
        const tree = await queue.merger.tree();
        const resolutions = resolutionsOfReversals(reversible, queue, branch);
        await addUnwritten(resolutions, undos, { branch, after: new Presence(context, tree) }, context);
        return { queue, tree, resolutions: new Map([...resolutions, ...unreadable, ...elsewhere]) };
      },
      dependsOnAllFiles: false,
      originals: await originalsIn(log, new Set(reversible.map(({ place }) => place.entry))),
      async recordsOf({ resolutions }, snapshot) {
        const undone = undos.filter(({ run }) => resolutions.get(run.id)?.outcome === "undone");
        return { added: [], removed: await placesLost(undone, snapshot, context) };
      },
    },
    context,
  );

  const { resolutions, queue } = merged;
  const undone = runs.filter(({ id }) => resolutions.get(id)?.outcome === "undone");
  const worktrees = undone.map(({ checkout: worktree }) => worktree).filter(({ commonDir }) => existsSync(commonDir));
  // The apply may have deleted their branches.
  if (!options.dryRun) await restoreBranches(worktrees);
  warnOfCaveats(resolutions, queue.accepted, caveats);
  await remindToInstall(resolutions, queue.accepted, context);
  return resolutions;
}

/** The opposite of what each run's apply wrote. */
function reversalsOf(undos: Undo<Written>[], unreadable: Resolutions, git: Git): Promise<Submission[]> {
  const places = new Map(undos.map(({ run, place }) => [run, place]));
  return submissionsOf([...places.keys()], unreadable, async (run) => {
    const { from, to } = places.get(run) as Written;
    const reversal = await versionOf(git, run, to, from);
    return { run, key: run.id, versions: [reversal], includes: [], repairs: [], flags: new Map() };
  });
}

/** The latest apply in this checkout, and preferably on this branch. */
function placeToUndo(run: ChangedRun, root: string, branch: string | undefined): InFiles | undefined {
  const here = inFiles(run).filter((place) => place.root === root);
  return here.findLast((place) => place.branch === branch) ?? here.at(-1);
}

/** The checkout was chosen before the wait for its lock, so another command may have undone the run there meanwhile. */
function onlyElsewhere(run: ChangedRun, root: string): Resolution {
  const others = listed([...new Set(inFiles(run).map((place) => place.root))]);
  const reason = `It is no longer applied in ${root}. To undo it in ${others} too, run the command again.`;
  return { outcome: "skipped", reason };
}

/** Whether an apply wrote the run's changes by themselves. Only those are merged back out. */
function isReversible(undo: Undo): undo is Undo<Written> {
  return undo.place.kind === "written" && !undo.place.partOf;
}

function latestFirst({ place: a }: Undo<Written>, { place: b }: Undo<Written>): number {
  if (a.entry === b.entry) return b.position - a.position;
  return a.entry < b.entry ? 1 : -1;
}

function resolutionsOfReversals(
  reversible: Undo[],
  { accepted, rejected }: MergeQueue,
  branch: string | undefined,
): Resolutions {
  const places = new Map(reversible.map(({ run, place }) => [run, place]));
  const placeOf = (run: ChangedRun): InFiles => places.get(run) as InFiles;
  const resolutions: Resolutions = new Map();
  for (const one of accepted) {
    const { run } = one.submission;
    resolutions.set(run.id, wasAlreadyThere(one) ? notThere(placeOf(run), branch) : { outcome: "undone" });
  }
  for (const [{ run }, rejection] of rejected)
    resolutions.set(run.id, explainRejectedUndo(rejection, placeOf(run), branch));
  return resolutions;
}

/** Adds the runs for which their apply wrote nothing of its own. `after` looks at the files as the undo leaves them. */
async function addUnwritten(
  resolutions: Resolutions,
  undos: Undo[],
  { branch, after }: { branch: string | undefined; after: Presence },
  context: MergeContext,
): Promise<void> {
  for (const { run, place } of undos) {
    if (place.kind === "found") {
      const reason = "Your files had its changes before the apply, so that wrote nothing.";
      if (await after.has(place)) resolutions.set(run.id, { outcome: "skipped", reason });
      else if (await isOnOtherBranch(place, branch, context)) resolutions.set(run.id, notThere(place, branch));
      else resolutions.set(run.id, { outcome: "undone" });
    } else if (place.partOf) {
      const reason = `Its changes were applied as a part of run ${shortId(place.partOf)}. Undo that one.`;
      const isUndone = resolutions.get(place.partOf)?.outcome === "undone";
      resolutions.set(run.id, isUndone ? { outcome: "undone" } : refused(reason));
    }
  }
}

function notThere(place: InFiles, branch: string | undefined): Resolution {
  const remedy = whereApplied(place, branch) ?? "If you stashed them, pop the stash first.";
  return refused(`Its changes are not in your files. ${remedy} Nothing was changed.`);
}

function explainRejectedUndo(rejection: Rejection, place: InFiles, branch: string | undefined): Resolution {
  if (rejection.kind === "error") return refused(`${messageOf(rejection.error)}. Nothing was changed.`);
  const conflicts = rejection.kind === "conflict" ? rejection.conflicts : [];
  const remedy = whereApplied(place, branch) ?? "Undo those first.";
  const reason = `Later edits to ${listed(conflicts)} overlap its changes. ${remedy} Nothing was changed.`;
  return { ...refused(reason), conflicts };
}

function whereApplied(place: InFiles, branch: string | undefined): string | undefined {
  return place.branch && place.branch !== branch ? `It was applied on ${place.branch}, so switch to that.` : undefined;
}

/** What the records lose: each undone run's place, and that of the runs whose changes came as a part of it. */
async function placesLost(undone: Undo[], { head }: Snapshot, context: MergeContext): Promise<RunAndPlace[]> {
  const lost: RunAndPlace[] = [];
  const branches = new Map<string, Presence | undefined>();
  for (const { run, place } of undone) {
    // Changes that were committed on another branch are still there, and can be undone there too.
    if (place.branch && place.branch !== head.branch) {
      if (!branches.has(place.branch)) branches.set(place.branch, await presenceOn(place.branch, context));
      if (await branches.get(place.branch)?.has(place)) continue;
    }
    lost.push([run.id, place]);
    if (place.kind === "written") lost.push(...(await placesOfParts({ run, place }, context)));
  }
  return lost;
}

async function placesOfParts({ run, place }: Undo<Written>, { store }: MergeContext): Promise<RunAndPlace[]> {
  // An unlogged apply does not say which runs came with it, and most often all did.
  const isPart = (other: Place): boolean =>
    other.kind === "written" && other.entry === place.entry && (other.partOf === run.id || other.entry === UNLOGGED);
  const ids = [...(run.checkout.includes ?? []).map(({ id }) => id), ...(run.repairedBy ?? [])];
  const related = await findRecords(ids, store);
  return related.flatMap(({ id, appliedTo = [] }) => appliedTo.filter(isPart).map((other): RunAndPlace => [id, other]));
}

async function isOnOtherBranch(place: InFiles, branch: string | undefined, context: MergeContext): Promise<boolean> {
  if (!place.branch || place.branch === branch) return false;
  return (await (await presenceOn(place.branch, context))?.has(place)) ?? false;
}

async function presenceOn(branch: string, context: MergeContext): Promise<Presence | undefined> {
  const tree = await context.git.resolve(`refs/heads/${branch}^{tree}`);
  return tree ? new Presence(context, tree) : undefined;
}
