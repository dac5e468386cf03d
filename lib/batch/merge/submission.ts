// A *submission* is a run's changes as the merge queue takes them. It starts with one version, the run's own, and each
// usable repair adds another.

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
import { listed } from "../../shared/text/wording.ts";
import type { RunStore } from "../../store/run-store.ts";
import { flagsOf } from "../../worktrees/flags/judge.ts";
import { type ChangedRun, hasChanges, type MergeContext } from "./context.ts";
import { findRecords } from "./related-runs.ts";
import { type Resolution, type Resolutions, refused } from "./resolution.ts";

const AT_ONCE = 8;

/** A run's changes, as it made them or as a repair did. */
export interface Version extends Change {
  /** The run that made this version. */
  by: RunRecord;
}

export interface Submission {
  run: ChangedRun;
  /** Newest first. The first that merges is used. */
  versions: [Version, ...Version[]];
  /** Submissions with the same key make the same change, so only the first is merged. */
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

/** Makes a submission of each run, in order. A run that is held back, or whose commits cannot be read, is refused. */
export async function submissionsOf(
  runs: ChangedRun[],
  resolutions: Resolutions,
  submissionOf: (run: ChangedRun) => Promise<Submission>,
): Promise<Submission[]> {
  const submissions = await pLimit(AT_ONCE).map(runs, async (run) => {
    try {
      return [await submissionOf(run)];
    } catch (error) {
      resolutions.set(run.id, error instanceof HeldBack ? error.resolution : refused(error));
      return [];
    }
  });
  return submissions.flat();
}

/** Whether the target has that version of an earlier run's changes. */
type HasEarlier = (earlier: RunRecord, saved: string) => Promise<boolean>;

/** Throws if the run's changes may not be applied. */
export async function submissionToApply(
  run: ChangedRun,
  context: MergeContext,
  hasEarlier: HasEarlier,
): Promise<Submission> {
  const { git, target, store, options } = context;
  if (run.changes.credentialIn) throw new Error(credentialWarning(run.id, run.changes.credentialIn));
  if (options.branch) refuseIgnoredFiles(run);
  const flags = await flagsOf(run, options.verify || undefined);
  if (flags.length > 0 && !options.includeFlagged && !options.named) throw new HeldBack(flags);
  const repairs = await findRecords(run.repairedBy ?? [], store);
  for (const other of [run, ...repairs].filter(hasChanges))
    if (other.checkout.commonDir !== target.commonDir) await fetchCommit(git, other.checkout);

  const { base, includes } = await unappliedPartOf(run, store, hasEarlier);
  const { saved } = run.checkout;
  const submission: Submission = {
    run,
    key: saved,
    versions: [await versionOf(git, run, base, saved)],
    includes,
    repairs: [],
    flags: new Map([[run.id, flags]]),
  };
  for (const repair of repairs) await addRepair(submission, repair, context);
  return submission;
}

/** What an earlier run has brought to the target already is no longer a change, so the merge starts from there. */
async function unappliedPartOf(
  { checkout: { base, includes = [] } }: ChangedRun,
  store: RunStore,
  hasEarlier: HasEarlier,
): Promise<{ base: string; includes: IncludedWork[] }> {
  for (const [at, { id, saved }] of includes.entries()) {
    const [earlier] = await findRecords([id], store);
    if (earlier && (await hasEarlier(earlier, saved))) return { base: saved, includes: includes.slice(0, at) };
  }
  return { base, includes };
}

/** Only a usable repair gives the submission a new version. `heldBackRepair` says why one is held back. */
type RepairVerdict = "usable" | "unsaved" | "conflicted" | "heldBack";

export async function addRepair(
  submission: Submission,
  repair: RunRecord,
  context: MergeContext,
): Promise<RepairVerdict> {
  const { git, options } = context;
  const { run } = submission;
  submission.repairs.push(repair);
  const isSaved = repair.state === "completed" && !repair.wasDiscarded && !repair.worktree;
  if (!isSaved) return "unsaved";
  if (leakIn(repair, context)) return "heldBack";

  // A repair that kept no changes has found that the others' already do its task.
  const noChange = { base: run.checkout.base, saved: run.checkout.base };
  const { base, saved } = hasChanges(repair) ? repair.checkout : noChange;
  const ownMarkers = await addedMarkers(git, run.checkout.base, run.checkout.saved);
  const leftConflicts = (await addedMarkers(git, base, saved)) > ownMarkers;
  if (leftConflicts) return "conflicted";

  submission.flags.set(repair.id, await flagsOf(repair, options.verify || run.verifiedBy));
  if (unacceptedFlags(submission, repair.id, context).length > 0) return "heldBack";
  submission.versions.unshift(await versionOf(git, repair, base, saved));
  return "usable";
}

/** The paths that any of its versions changes. */
export function pathsOf({ versions }: Submission): string[] {
  return versions.flatMap(({ differences }) => differences.map(({ path }) => path));
}

/** For a resolution: the flags of the run's own changes, or of a repair's. */
export function flagsIn(submission: Submission, by: RunRecord = submission.run): Pick<Resolution, "flags"> {
  const flags = submission.flags.get(by.id);
  return flags?.length ? { flags } : {};
}

/** Why the submission's latest repair waits for the user, if it does. Another would start from it, and be no better. */
export function heldBackRepair(submission: Submission, context: MergeContext): string | undefined {
  const repair = submission.repairs.at(-1);
  if (repair?.state !== "completed") return undefined;
  const redo = `To have it done again, continue run ${shortId(submission.run.id)} first`;
  const leak = leakIn(repair, context);
  if (leak) return `${leak}. ${redo}`;
  const flags = unacceptedFlags(submission, repair.id, context);
  if (flags.length === 0) return undefined;
  return `it is flagged, as it may weaken the check: ${flagsText(flags)}. To apply it, add --include-flagged, or name the repair by its ID. ${redo}`;
}

/** A phrase for what the repair would give away if it were applied. */
function leakIn({ changes, checkout: worktree }: RunRecord, { options }: MergeContext): string | undefined {
  if (changes?.credentialIn) return `it has a credential in ${listed(changes.credentialIn)}`;
  if (options.branch && worktree?.keptOffBranch)
    return `it would put your ignored ${listed(worktree.keptOffBranch)} on the branch`;
  return undefined;
}

/** A repair contains its run's changes, so it also has the flags that were accepted with that run. */
function unacceptedFlags({ run, flags }: Submission, repairId: string, { options }: MergeContext): Flag[] {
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

/** Brings a run's commits and LFS objects to a target that is another clone. */
async function fetchCommit(git: Git, worktree: ChangedRun["checkout"]): Promise<void> {
  const { commonDir, base, saved } = worktree;
  const carrier = await withLfsObjects(sharedGit(worktree), saved, base);
  const flags = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"];
  await git
    .configured("protocol.file.allow=always", "protocol.version=2")
    .run(["fetch", ...flags, commonDir, carrier ?? saved]);
  if (carrier) await storeLfsObjects(git, carrier);
}
