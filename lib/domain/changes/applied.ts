// A *place* is somewhere that a run's changes have gone: a checkout's files, or a commit. A record's `appliedTo` lists
// its places, and only this file interprets that list.
import * as v from "valibot";

/** For a run that has repairs: the run whose version of the changes was merged, which may be the run itself. */
const MergedAs = v.optional(v.string());

const InCheckout = {
  mergedAs: MergedAs,
  root: v.string(),
  rootId: v.optional(v.string()),
  commonDir: v.string(),
  /** True if the user chose another checkout than the one that the run started from. */
  isElsewhere: v.optional(v.boolean()),
  /** The branch that was checked out there. */
  branch: v.optional(v.string()),
  /** The run's saved commit at the time. A run that has gone on since has new changes to apply. */
  saved: v.string(),
  /** The changes are the difference between these two commits. After a merge, they are not the run's own. */
  from: v.string(),
  to: v.string(),
};

/** An apply wrote the changes to a checkout's files. */
const Written = v.object({
  kind: v.literal("written"),
  ...InCheckout,
  /** The entry in the checkout's log, and the run's position in it. Undoing goes in the opposite order. */
  entry: v.string(),
  position: v.number(),
  /** Present if the changes came as a part of this other run's. */
  partOf: v.optional(v.string()),
});
export type Written = v.InferOutput<typeof Written>;

/** An apply found that the files had the changes already, so there is nothing to undo. */
const Found = v.object({ kind: v.literal("found"), ...InCheckout });

/** `apply --branch` put the changes in this commit. */
const Committed = v.object({ kind: v.literal("committed"), saved: v.string(), commit: v.string(), mergedAs: MergedAs });

export const Place = v.variant("kind", [Written, Found, Committed]);
export type Place = v.InferOutput<typeof Place>;
export type InFiles = Exclude<Place, { kind: "committed" }>;

/** The `entry` of a run that was applied by a release which did not record what it wrote. */
export const UNLOGGED = "0";

/** Why the last apply left out this version of a run's changes. */
export const Refusal = v.object({ saved: v.string(), reason: v.string() });

export type ChangeState = "none" | "unapplied" | "applied" | "committed" | "discarded";

/** The fields of a record that say what has become of its changes. A run's public status has only `changes`. */
interface ChangeFields {
  changes?: { applied?: boolean };
  /** The run's worktree, despite the stored key's name. `saved` is the commit with its work. */
  checkout?: { saved?: string };
  appliedTo?: Place[];
  wasDiscarded?: boolean;
  refusal?: v.InferOutput<typeof Refusal>;
}

/** What has become of a run's changes. Every screen, report and command asks here. */
export function changeStateOf(run: ChangeFields): ChangeState {
  if (run.wasDiscarded) return "discarded";
  if (!run.changes) return "none";
  if (run.changes.applied) return "applied";
  return commitsOf(run).length > 0 ? "committed" : "unapplied";
}

/** Why an apply refused the changes, while they are still the same and still unapplied. */
export function refusalOf(run: ChangeFields): string | undefined {
  const stillHolds = changeStateOf(run) === "unapplied" && run.refusal?.saved === run.checkout?.saved;
  return stillHolds ? run.refusal?.reason : undefined;
}

/** The record with another list of places, and with the public `changes.applied` that follows from it. */
export function withAppliedTo<Run extends ChangeFields>(record: Run, appliedTo: Place[]): Run {
  const updated = { ...record, appliedTo: appliedTo.length > 0 ? appliedTo : undefined };
  if (!record.changes) return updated;
  const { applied: _, ...changes } = record.changes;
  return { ...updated, changes: inFiles(updated).length > 0 ? { ...changes, applied: true } : changes };
}

/** The record with one more place. It replaces what was recorded for the same changes on that checkout's branch. */
export function withApplied<Run extends ChangeFields>(record: Run, place: Place): Run {
  return withAppliedTo(record, [...othersThan(record, place), place]);
}

export function withoutApplied<Run extends ChangeFields>(record: Run, place: Place): Run {
  return withAppliedTo(record, othersThan(record, place));
}

/** The checkouts that have been given this version of the run's changes, oldest first. */
export function inFiles({ appliedTo = [], checkout: worktree }: ChangeFields, saved = worktree?.saved): InFiles[] {
  return appliedTo.filter((place): place is InFiles => place.kind !== "committed" && place.saved === saved);
}

/** Whether the checkout that the run started from has been given its changes. */
export function isInOwnCheckout(record: ChangeFields): boolean {
  return inFiles(record).some(({ isElsewhere }) => !isElsewhere);
}

/** The commits in which `apply --branch` has put the run's changes. */
export function commitsOf({ appliedTo = [], checkout: worktree }: ChangeFields): string[] {
  return appliedTo.flatMap((place) =>
    place.kind === "committed" && place.saved === worktree?.saved ? [place.commit] : [],
  );
}

/** The one of `later` that repaired the run's changes and was merged in their place. */
export function mergedRepairOf<Run extends ChangeFields & { id: string; state: string; repairs?: string }>(
  run: Run,
  later: Run[],
): Run | undefined {
  const place = run.appliedTo?.findLast(({ saved }) => saved === run.checkout?.saved);
  if (!place) return undefined;
  const repairs = later.filter(({ repairs, wasDiscarded }) => repairs === run.id && !wasDiscarded);
  if (place.mergedAs) return repairs.find(({ id }) => id === place.mergedAs);
  // Earlier releases did not record which version they merged. They tried the newest first.
  return repairs.findLast(({ state, appliedTo }) => state === "completed" && appliedTo);
}

function othersThan({ appliedTo = [] }: ChangeFields, place: Place): Place[] {
  return appliedTo.filter((other) => keyOf(other) !== keyOf(place));
}

function keyOf(place: Place): string {
  const where = place.kind === "committed" ? [place.commit] : [place.root, place.branch];
  return JSON.stringify([place.saved, ...where]);
}
