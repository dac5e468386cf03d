// Turns runs into the entries of a merge queue.

import pLimit from "p-limit";
import { credentialWarning } from "../../domain/changes/credential.ts";
import { type Flag, flagsSentence, flagsText, flagText } from "../../domain/changes/flags.ts";
import type { IncludedWork } from "../../domain/changes/worktree.ts";
import type { RunRecord } from "../../domain/record.ts";
import { shortId } from "../../domain/views.ts";
import { type Git, sharedGit } from "../../git/git.ts";
import { storeLfsObjects, withLfsObjects } from "../../git/lfs.ts";
import { addedMarkers } from "../../git/merge/merge-text.ts";
import type { Change } from "../../git/merge/merger.ts";
import type { SubagentError } from "../../shared/errors.ts";
import { listed } from "../../shared/text/wording.ts";
import { flagsOf } from "../../worktrees/flags/judge.ts";
import {
  type ChangedRun,
  hasChanges,
  type MergeContext,
  type Resolution,
  type Resolutions,
  refused,
} from "./context.ts";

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
  /** By the ID of the run or of a repair, how its changes may weaken the check. */
  flags: Map<string, Flag[]>;
}

/** The run's changes are flagged, and the caller has not asked for such changes. */
class HeldBack extends Error {
  readonly resolution: Resolution;

  constructor(flags: Flag[]) {
    const remedy = "To apply it, add --include-flagged, or name it by its ID. To have it done again, discard it.";
    super(`${flagsSentence(flags)} It was left out. ${remedy}`);
    this.resolution = { outcome: "refused", code: "VERIFY_FAILED", reason: this.message, flags };
  }
}

/** Makes an entry of each run, in order. A run that is held back, or whose commits cannot be read, is refused. */
export async function entriesOf(
  runs: ChangedRun[],
  resolutions: Resolutions,
  entryOf: (run: ChangedRun) => Promise<Entry>,
): Promise<Entry[]> {
  const entries = await pLimit(AT_ONCE).map(runs, (run) =>
    entryOf(run).catch(
      (error) => void resolutions.set(run.id, error instanceof HeldBack ? error.resolution : refused(error)),
    ),
  );
  return entries.filter((entry) => entry !== undefined);
}

/** Whether the target has that version of an earlier run's changes. */
type HasEarlier = (earlier: RunRecord, saved: string) => Promise<boolean>;

export async function entryToApply(run: ChangedRun, context: MergeContext, hasEarlier: HasEarlier): Promise<Entry> {
  const { git, target } = context;
  const { base, saved, includes = [] } = run.checkout;
  if (run.changes.credentialIn) throw new Error(credentialWarning(run.id, run.changes.credentialIn));
  if (context.options.branch) refuseIgnoredFiles(run);
  const flags = await flagsOf(run, context.options.verify || undefined);
  if (flags.length > 0 && !context.options.includeFlagged && !context.options.named) throw new HeldBack(flags);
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
    flags: new Map([[run.id, flags]]),
  };
  for (const repair of repairs) await addRepair(context, entry, repair);
  return entry;
}

/** The records of those of the runs that have not been pruned. */
export async function findRecords(ids: string[], { store }: Pick<MergeContext, "store">): Promise<RunRecord[]> {
  const unlessPruned = (error: SubagentError): undefined => {
    if (error.code !== "RUN_NOT_FOUND") throw error;
  };
  const found = await Promise.all(ids.map((id) => store.find(id).catch(unlessPruned)));
  return found.flatMap((stored) => stored?.record ?? []);
}

/** Resolves to whether the repair gave the entry a new version. One that is held back or left a conflict marker never does. */
export async function addRepair(context: MergeContext, entry: Entry, repair: RunRecord): Promise<boolean> {
  const { git, options } = context;
  entry.repairs.push(repair);
  if (repair.state !== "completed" || repair.wasDiscarded || repair.worktree) return false;
  if (repair.changes?.credentialIn || (options.branch && repair.checkout?.keptOffBranch)) return false;
  // A repair that kept no changes has found that the others' already do its task.
  const { base, saved } = hasChanges(repair)
    ? repair.checkout
    : { base: entry.run.checkout.base, saved: entry.run.checkout.base };
  const own = await addedMarkers(git, entry.run.checkout.base, entry.run.checkout.saved);
  if ((await addedMarkers(git, base, saved)) > own) return false;
  const flags = await flagsOf(repair, options.verify || entry.run.verifiedBy);
  entry.flags.set(repair.id, flags);
  if (unacceptedFlags(entry, repair.id, context).length > 0) return false;
  entry.versions.unshift(await versionOf(git, repair, base, saved));
  return true;
}

/** For a resolution: the flags of the run's own changes, or of a repair's. */
export function flagsIn(entry: Entry, by: RunRecord = entry.run): Pick<Resolution, "flags"> {
  const flags = entry.flags.get(by.id);
  return flags?.length ? { flags } : {};
}

/** Why the entry's latest repair was not used, if that is for its flags or a credential. */
export function heldBackRepair(entry: Entry, context: MergeContext): string | undefined {
  const repair = entry.repairs.at(-1);
  if (repair?.changes?.credentialIn) return `it has a credential in ${listed(repair.changes.credentialIn)}`;
  const flags = repair ? unacceptedFlags(entry, repair.id, context) : [];
  if (flags.length === 0) return undefined;
  return `it is flagged, as it may weaken the check: ${flagsText(flags)}. To apply it, add --include-flagged, or name the repair by its ID`;
}

/** A repair contains its run's changes, so it also has the flags that were accepted with that run. */
function unacceptedFlags({ run, flags }: Entry, repairId: string, { options }: MergeContext): Flag[] {
  if (options.includeFlagged || options.named?.includes(repairId)) return [];
  const accepted = new Set(flags.get(run.id)?.map(flagText));
  return (flags.get(repairId) ?? []).filter((flag) => !accepted.has(flagText(flag)));
}

function refuseIgnoredFiles({ id, checkout: { keptOffBranch } }: ChangedRun): void {
  if (!keptOffBranch) return;
  const remedy = `subagents continue ${shortId(id)} "Delete the files that were ignored"`;
  throw new Error(`Its changes would put your ignored ${listed(keptOffBranch)} on the branch. To go on: ${remedy}`);
}

export async function versionOf(git: Git, by: RunRecord, base: string, theirs: string): Promise<Version> {
  return { by, base, theirs, differences: await git.differences(base, theirs) };
}

async function fetchCommit(git: Git, worktree: ChangedRun["checkout"]): Promise<void> {
  const { commonDir, base, saved } = worktree;
  const carrier = await withLfsObjects(sharedGit(worktree), saved, base);
  const flags = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"];
  await git
    .configured("protocol.file.allow=always", "protocol.version=2")
    .run(["fetch", ...flags, commonDir, carrier ?? saved]);
  if (carrier) await storeLfsObjects(git, carrier);
}
