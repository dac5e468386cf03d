// Turns runs into the entries of a merge queue.
import pLimit from "p-limit";
import type { IncludedWork } from "../domain/checkout.ts";
import type { RunRecord } from "../domain/record.ts";
import type { SubagentError } from "../shared/errors.ts";
import { addedMarkers } from "../worktrees/conflicts.ts";
import { type Git, sharedGit } from "../worktrees/git.ts";
import { storeLfsObjects, withLfsObjects } from "../worktrees/lfs.ts";
import type { Change } from "../worktrees/merge.ts";
import { type ChangedRun, hasChanges, type MergeContext, type Resolutions, refused } from "./context.ts";

const AT_ONCE = 8;

/** A run's changes, as it made them or as a repair did. */
export interface Version extends Change {
  /** The run that made this version. */
  by: RunRecord;
}

export interface Entry {
  run: ChangedRun;
  /** Newest first. The first that merges is used. */
  versions: Version[];
  /** Entries with the same key make the same change, so only the first is merged. */
  key: string;
  /** The other runs' unapplied work that its changes contain, newest first. */
  includes: IncludedWork[];
  /** The runs that were started to repair it, oldest first. */
  repairs: RunRecord[];
}

/** Makes an entry of each run, in order. A run whose commits cannot be read is refused. */
export async function entriesOf(
  runs: ChangedRun[],
  resolutions: Resolutions,
  entryOf: (run: ChangedRun) => Promise<Entry>,
): Promise<Entry[]> {
  const entries = await pLimit(AT_ONCE).map(runs, (run) =>
    entryOf(run).catch((error) => void resolutions.set(run.id, refused(error))),
  );
  return entries.filter((entry) => entry !== undefined);
}

/** Whether the target has that version of an earlier run's changes. */
type HasEarlier = (earlier: RunRecord, saved: string) => Promise<boolean>;

export async function entryToApply(run: ChangedRun, context: MergeContext, hasEarlier: HasEarlier): Promise<Entry> {
  const { git, target } = context;
  const { base, saved, includes = [] } = run.checkout;
  const repairs = await findRecords(run.repairedBy ?? [], context);
  for (const other of [run, ...repairs].filter(hasChanges))
    if (other.checkout.commonDir !== target.commonDir) await fetchCommit(git, other.checkout);

  // What an earlier run has brought to the target already is no longer a change, so the merge starts from there.
  const isInTarget = await Promise.all(
    includes.map(async (included) => {
      const [earlier] = await findRecords([included.id], context);
      return !!earlier && hasEarlier(earlier, included.saved);
    }),
  );
  const applied = isInTarget.indexOf(true);
  const original = await versionOf(git, run, includes[applied]?.saved ?? base, saved);
  const entry: Entry = {
    run,
    key: saved,
    versions: [original],
    includes: applied < 0 ? includes : includes.slice(0, applied),
    repairs: [],
  };
  for (const repair of repairs) await addRepair(git, entry, repair);
  return entry;
}

/** The records of those of the runs that have not been pruned. */
export async function findRecords(ids: string[], { manager }: Pick<MergeContext, "manager">): Promise<RunRecord[]> {
  const unlessPruned = (error: SubagentError): undefined => {
    if (error.code !== "RUN_NOT_FOUND") throw error;
  };
  const found = await Promise.all(ids.map((id) => manager.find(id).catch(unlessPruned)));
  return found.flatMap((stored) => stored?.record ?? []);
}

/** Resolves to whether the repair gave the entry a new version. One that left a conflict marker never does. */
export async function addRepair(git: Git, entry: Entry, repair: RunRecord): Promise<boolean> {
  entry.repairs.push(repair);
  if (repair.state !== "completed" || repair.wasDiscarded || repair.worktree) return false;
  // A repair that kept no changes has found that the others' already do its task.
  const { base, saved } = hasChanges(repair)
    ? repair.checkout
    : { base: entry.run.checkout.base, saved: entry.run.checkout.base };
  const own = await addedMarkers(git, entry.run.checkout.base, entry.run.checkout.saved);
  if ((await addedMarkers(git, base, saved)) > own) return false;
  entry.versions.unshift(await versionOf(git, repair, base, saved));
  return true;
}

export async function versionOf(git: Git, by: RunRecord, base: string, theirs: string): Promise<Version> {
  return { by, base, theirs, differences: await git.differences(base, theirs), findsRenames: true };
}

async function fetchCommit(git: Git, checkout: ChangedRun["checkout"]): Promise<void> {
  const { commonDir, base, saved } = checkout;
  const carrier = await withLfsObjects(sharedGit(checkout), saved, base);
  const flags = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"];
  await git
    .configured("protocol.file.allow=always", "protocol.version=2")
    .run(["fetch", ...flags, commonDir, carrier ?? saved]);
  if (carrier) await storeLfsObjects(git, carrier);
}
