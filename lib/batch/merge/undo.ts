import { existsSync } from "node:fs";
import { type InFiles, inFiles, UNLOGGED, type Written } from "../../domain/changes/applied.ts";
import type { RunAndPlace } from "../../domain/changes/log-entry.ts";
import { shortId } from "../../domain/views.ts";
import type { Originals } from "../../git/checkout/prepare-replacement.ts";
import { copyPath } from "../../git/checkout/replace.ts";
import { foldersOf } from "../../git/file-names.ts";
import { currentBranch } from "../../git/head.ts";
import { removeSameLines } from "../../git/merge/hunk-rules.ts";
import { messageOf } from "../../shared/errors.ts";
import { listed } from "../../shared/text/wording.ts";
import type { ApplyLog } from "../../store/applies/apply-log.ts";
import { restoreBranches } from "../../worktrees/branches.ts";
import { type ChangedRun, type MergeContext, type Resolution, type Resolutions, refused } from "./context.ts";
import { remindToInstall } from "./files/install-reminder.ts";
import { changeFiles, type Snapshot, warnOfFiles } from "./files/transaction.ts";
import { Presence } from "./presence.ts";
import { MergeQueue, type Rejection } from "./queue/queue.ts";
import { entriesOf, findRecords, versionOf } from "./submission.ts";

/** A run, and the apply of it that is to be undone. */
interface Undo<Place extends InFiles = InFiles> {
  run: ChangedRun;
  place: Place;
}

/** Takes applied changes back out of the user's files, the latest first, and keeps what the user has done since. */
export async function undoApplies(runs: ChangedRun[], context: MergeContext): Promise<Resolutions> {
  const { git, log, signal, options, target } = context;
  const branch = await currentBranch(git);
  const undos = runs.map((run) => ({ run, place: placeToUndo(run, target.root, branch) }));
  const own = undos.filter(isOwnWrite).toReversed().sort(latestFirst);
  const places = new Map(own.map(({ run, place }) => [run, place]));

  const unreadable: Resolutions = new Map();
  const entries = await entriesOf([...places.keys()], unreadable, async (run) => {
    const { from, to } = places.get(run) as Written;
    return {
      run,
      key: run.id,
      versions: [await versionOf(git, run, to, from)],
      includes: [],
      repairs: [],
      flags: new Map(),
    };
  });
  const { merged, stripped } = await changeFiles(
    {
      paths: () => entries.flatMap(({ versions }) => versions.flatMap((it) => it.differences.map(({ path }) => path))),
      async merge({ tree }) {
        const queue = new MergeQueue(git, tree, { isForDisk: true, hunkRule: removeSameLines, signal });
        await queue.add(entries);
        const after = await queue.merger.tree();
        const resolutions = await resolutionsOf(
          undos,
          queue,
          { branch, presence: new Presence(context, after) },
          context,
        );
        return { queue, resolutions: new Map([...resolutions, ...unreadable]), tree: after };
      },
      isTested: false,
      originals: await originalsIn(log, own),
      async recordsOf({ resolutions }, snapshot) {
        const undone = undos.filter(({ run }) => resolutions.get(run.id)?.outcome === "undone");
        return { added: [], removed: await placesLeft(undone, snapshot, context) };
      },
    },
    context,
  );

  const { resolutions, queue } = merged;
  const undone = runs
    .filter(({ id }) => resolutions.get(id)?.outcome === "undone")
    .map(({ checkout: worktree }) => worktree);
  if (!options.dryRun) await restoreBranches(undone.filter(({ commonDir }) => existsSync(commonDir)));
  warnOfFiles(resolutions, queue.accepted, { untested: [], stripped });
  await remindToInstall(resolutions, queue.accepted, context);
  return resolutions;
}

/** The latest apply in this checkout, and preferably on this branch. */
function placeToUndo(run: ChangedRun, root: string, branch: string | undefined): InFiles {
  const here = inFiles(run).filter((place) => place.root === root);
  return here.findLast((place) => place.branch === branch) ?? (here.at(-1) as InFiles);
}

function isOwnWrite(undo: Undo): undo is Undo<Written> {
  return undo.place.kind === "written" && !undo.place.partOf;
}

function latestFirst({ place: a }: Undo<Written>, { place: b }: Undo<Written>): number {
  if (a.entry === b.entry) return b.position - a.position;
  return a.entry < b.entry ? 1 : -1;
}

/** `presence` is that of the files after the undo. */
async function resolutionsOf(
  undos: Undo[],
  { accepted, rejected }: MergeQueue,
  { branch, presence }: { branch: string | undefined; presence: Presence },
  context: MergeContext,
): Promise<Resolutions> {
  const places = new Map(undos.map(({ run, place }) => [run, place]));
  const resolutions: Resolutions = new Map();
  for (const { entry, version, step } of accepted) {
    const isAbsent = step.differences.length === 0 && version.differences.length > 0;
    resolutions.set(
      entry.run.id,
      isAbsent ? notThere(places.get(entry.run) as InFiles, branch) : { outcome: "undone" },
    );
  }
  for (const [{ run }, why] of rejected) resolutions.set(run.id, refusalOf(why, places.get(run) as InFiles, branch));

  for (const { run, place } of undos) {
    if (place.kind === "found") {
      const reason = "Your files had its changes before the apply, so that wrote nothing.";
      if (await presence.has(place)) resolutions.set(run.id, { outcome: "skipped", reason });
      else if (await isOnOtherBranch(place, branch, context)) resolutions.set(run.id, notThere(place, branch));
      else resolutions.set(run.id, { outcome: "undone" });
    } else if (place.partOf) {
      const reason = `Its changes were applied as a part of run ${shortId(place.partOf)}. Undo that one.`;
      const isUndone = resolutions.get(place.partOf)?.outcome === "undone";
      resolutions.set(run.id, isUndone ? { outcome: "undone" } : refused(reason));
    }
  }
  return resolutions;
}

function notThere(place: InFiles, branch: string | undefined): Resolution {
  const remedy = whereApplied(place, branch) ?? "If you stashed them, pop the stash first.";
  return refused(`Its changes are not in your files. ${remedy} Nothing was changed.`);
}

function refusalOf(why: Rejection, place: InFiles, branch: string | undefined): Resolution {
  if ("error" in why) return refused(`${messageOf(why.error)}. Nothing was changed.`);
  const conflicts = "conflicts" in why ? why.conflicts : [];
  const remedy = whereApplied(place, branch) ?? "Undo those first.";
  const reason = `Later edits to ${listed(conflicts)} overlap its changes. ${remedy} Nothing was changed.`;
  return { ...refused(reason), conflicts };
}

function whereApplied(place: InFiles, branch: string | undefined): string | undefined {
  return place.branch && place.branch !== branch ? `It was applied on ${place.branch}, so switch to that.` : undefined;
}

/** What the records lose: each undone run's place, and that of the runs whose changes came as a part of it. */
async function placesLeft(undone: Undo[], { head }: Snapshot, context: MergeContext): Promise<RunAndPlace[]> {
  const left: RunAndPlace[] = [];
  const branches = new Map<string, Presence | undefined>();
  for (const { run, place } of undone) {
    // Changes that were committed on another branch are still there, and can be undone there too.
    if (place.branch && place.branch !== head.branch) {
      if (!branches.has(place.branch)) branches.set(place.branch, await presenceOn(place.branch, context));
      if (await branches.get(place.branch)?.has(place)) continue;
    }
    left.push([run.id, place]);
    if (place.kind !== "written") continue;
    const related = [...(run.checkout.includes ?? []).map(({ id }) => id), ...(run.repairedBy ?? [])];
    for (const { id, appliedTo = [] } of await findRecords(related, context))
      for (const other of appliedTo) {
        // An unlogged apply does not say which runs came with it, and most often all did.
        const isPart = other.kind === "written" && (other.partOf === run.id || other.entry === UNLOGGED);
        if (isPart && other.entry === place.entry) left.push([id, other]);
      }
  }
  return left;
}

async function isOnOtherBranch(place: InFiles, branch: string | undefined, context: MergeContext): Promise<boolean> {
  if (!place.branch || place.branch === branch) return false;
  return (await (await presenceOn(place.branch, context))?.has(place)) ?? false;
}

async function presenceOn(branch: string, context: MergeContext): Promise<Presence | undefined> {
  const tree = await context.git.resolve(`refs/heads/${branch}^{tree}`);
  return tree ? new Presence(context, tree) : undefined;
}

/** The user's files as applies found them. An undo out of order may go back to what any earlier apply replaced. */
async function originalsIn(log: ApplyLog, undos: Undo<Written>[]): Promise<Originals> {
  const undone = new Set(undos.map(({ place }) => place.entry));
  const files = new Map<string, string>();
  const folders = new Map<string, number>();
  const usersFolders = new Set<string>();
  // A folder that one apply made was there for the next, but is not the user's.
  const madeByApply = new Set<string>();
  for (const { id, added, change } of await log.entries()) {
    if (change.kind !== "files" || added.length === 0 || !existsSync(log.copiesOf(id))) continue;
    for (const [at, { path, before }] of change.files.entries()) {
      const copy = copyPath(log.copiesOf(id), "before", at, path);
      if (before.digest) files.set(`${before.mode} ${before.object} ${path}`, copy);
    }
    const existed = new Map(change.folders);
    for (const [folder, mode] of undone.has(id) ? existed : []) {
      folders.set(folder, mode);
      if (!madeByApply.has(folder)) usersFolders.add(folder);
    }
    for (const folder of change.files.flatMap(({ path }) => foldersOf(path)))
      if (!existed.has(folder)) madeByApply.add(folder);
  }
  return { folders, usersFolders, fileOf: (path, { mode, object }) => files.get(`${mode} ${object} ${path}`) };
}
