// From what a queue has accepted to what the runs' records gain.
import type { Place } from "../../domain/changes/applied.ts";
import type { RunAndPlace } from "../../domain/changes/log-entry.ts";
import type { IncludedWork } from "../../domain/changes/worktree.ts";
import { shortId } from "../../domain/views.ts";
import type { MergeContext } from "./context.ts";
import type { Accepted, MergeQueue } from "./queue/queue.ts";
import { type Entry, findRecords } from "./submission.ts";

/** Each accepted run gets its own place. So do the runs whose changes came as a part of it, and its repairs. */
export function placesOf(
  { accepted, contained }: Pick<MergeQueue, "accepted" | "contained">,
  places: Map<Accepted, Place>,
): RunAndPlace[] {
  const ownPlaces = new Set(accepted.map(({ entry }) => entry.run.id));
  const partsOf = (entry: Entry, holder: Accepted): RunAndPlace[] => {
    const place = places.get(holder) as Place;
    return workOf(entry)
      .filter(({ id }) => !ownPlaces.has(id))
      .map(({ id, saved }) => [
        id,
        { ...place, saved, ...(place.kind === "written" && { partOf: holder.entry.run.id }) },
      ]);
  };
  return [
    ...accepted.flatMap((one): RunAndPlace[] => [
      [
        one.entry.run.id,
        { ...(places.get(one) as Place), ...(one.entry.repairs.length > 0 && { mergedAs: one.version.by.id }) },
      ],
      ...partsOf(one.entry, one),
    ]),
    ...[...contained].flatMap(([entry, holder]) => partsOf(entry, holder)),
  ];
}

/** The runs' changes that an accepted entry brings: its own, and all that came as a part of it. */
export function workIn(one: Accepted, { accepted, contained }: MergeQueue): IncludedWork[] {
  const brought = [...contained].flatMap(([entry, holder]) => (holder === one ? [entry] : []));
  const isAnothers = (id: string): boolean =>
    id !== one.entry.run.id && accepted.some(({ entry }) => entry.run.id === id);
  return [one.entry, ...brought].flatMap(workOf).filter(({ id }) => !isAnothers(id));
}

function workOf({ run, includes, repairs }: Entry): IncludedWork[] {
  const repaired = repairs.flatMap(({ id, checkout: worktree }) =>
    worktree?.saved ? [{ id, saved: worktree.saved }] : [],
  );
  return [{ id: run.id, saved: run.checkout.saved }, ...includes, ...repaired];
}

/** A test can take hours. Meanwhile a run may be discarded under another checkout's lock, or resumed by its batch. */
export async function refuseIfChanged(accepted: Accepted[], context: MergeContext): Promise<void> {
  for (const { run } of accepted.map(({ entry }) => entry)) {
    const [now] = await findRecords([run.id], context);
    if (!now || now.owner || now.checkout?.saved !== run.checkout.saved)
      throw new Error(`Run ${shortId(run.id)} was discarded, pruned or resumed meanwhile. Run the command again`);
  }
}
