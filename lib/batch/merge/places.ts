// From what a queue has accepted to what the runs' records gain.
import type { InFiles, Place } from "../../domain/changes/applied.ts";
import type { RunAndPlace } from "../../domain/changes/log-entry.ts";
import type { IncludedWork } from "../../domain/changes/worktree.ts";
import { shortId } from "../../domain/views.ts";
import type { Head } from "../../git/head.ts";
import type { ChangedRun, MergeContext } from "./context.ts";
import type { Accepted, MergeQueue } from "./queue/queue.ts";
import { findRecords } from "./related-runs.ts";
import type { Submission } from "./submission.ts";

/** Each accepted run gets its own place. So do the runs whose changes came as a part of it, and its repairs. */
export function placesOf({ contained }: MergeQueue, ofAccepted: Map<Accepted, Place>): RunAndPlace[] {
  const acceptedIds = new Set([...ofAccepted.keys()].map(({ submission }) => submission.run.id));
  const places: RunAndPlace[] = [];
  const addParts = (submission: Submission, container: Accepted): void => {
    const place = ofAccepted.get(container) as Place;
    const asPart = place.kind === "written" ? { ...place, partOf: container.submission.run.id } : place;
    for (const { id, saved } of workOf(submission)) if (!acceptedIds.has(id)) places.push([id, { ...asPart, saved }]);
  };
  for (const [one, place] of ofAccepted) {
    const { submission, version } = one;
    places.push([submission.run.id, submission.repairs.length > 0 ? { ...place, mergedAs: version.by.id } : place]);
    addParts(submission, one);
  }
  for (const [submission, container] of contained) addParts(submission, container);
  return places;
}

/** What every place in the target's files says, however the run's changes got there. */
export function placeInTarget(
  { checkout: worktree }: ChangedRun,
  { branch }: Head,
  { target: { root, rootId, commonDir }, into }: MergeContext,
): Omit<InFiles, "kind" | "from" | "to"> {
  const isElsewhere = !!into && root !== worktree.root;
  return { root, rootId, commonDir, branch, saved: worktree.saved, isElsewhere };
}

/** The runs' changes that an accepted submission brings: its own, and all that came as a part of it. */
export function workIn(one: Accepted, { accepted, contained }: MergeQueue): IncludedWork[] {
  const brought = [...contained].flatMap(([submission, container]) => (container === one ? [submission] : []));
  const isAnothers = (id: string): boolean =>
    id !== one.submission.run.id && accepted.some(({ submission }) => submission.run.id === id);
  return [one.submission, ...brought].flatMap(workOf).filter(({ id }) => !isAnothers(id));
}

function workOf({ run, includes, repairs }: Submission): IncludedWork[] {
  const repaired = repairs.flatMap(({ id, checkout: worktree }) =>
    worktree?.saved ? [{ id, saved: worktree.saved }] : [],
  );
  return [{ id: run.id, saved: run.checkout.saved }, ...includes, ...repaired];
}

/** A test can take hours. Meanwhile a run may be discarded under another checkout's lock, or resumed by its batch. */
export async function refuseIfChanged(accepted: Accepted[], context: MergeContext): Promise<void> {
  for (const { run } of accepted.map(({ submission }) => submission)) {
    const [now] = await findRecords([run.id], context.store);
    if (!now || now.owner || now.checkout?.saved !== run.checkout.saved)
      throw new Error(`Run ${shortId(run.id)} was discarded, pruned or resumed meanwhile. Run the command again`);
  }
}
