import pLimit from "p-limit";
import type { Applied } from "../domain/checkout.ts";
import type { RunRecord } from "../domain/record.ts";
import { privateRef } from "../worktrees/publish.ts";
import type { ChangedRun, MergeContext, Resolutions } from "./context.ts";
import { type Entry, entriesOf, entryToApply, interrupted } from "./entry.ts";
import { changeFiles } from "./files.ts";
import { Integration } from "./integration.ts";
import { readJournal } from "./journal.ts";
import type { MergeQueue } from "./queue.ts";

const AT_ONCE = 8;

/** Merges the runs' changes into the user's files, in order and each whole or not at all. */
export async function applyToFiles(runs: ChangedRun[], context: MergeContext): Promise<Resolutions> {
  const { git } = context;
  const resolutions: Resolutions = new Map();
  const entries = await entriesOf(runs, resolutions, async (run) => {
    const [entry, journal] = await Promise.all([entryToApply(run, context), readJournal(git, run, "apply")]);
    return journal ? interrupted(git, entry, journal) : entry;
  });
  const integration = new Integration(entries, context);
  const queue = await changeFiles(
    {
      action: "apply",
      entries,
      merge: (tree) => integration.onto(tree),
      dependsOnAllFiles: integration.dependsOnAllFiles,
      describe: (queue) => prepareUndo(queue, context),
      commit: (entry, applied) => markApplied(entry, applied, context),
    },
    context,
  );
  return new Map([...resolutions, ...integration.resolutionsOf(queue)]);
}

/** Says what each entry does to the files, and holds the commits for that with a ref. */
async function prepareUndo(
  { accepted, contained }: MergeQueue,
  { git, target, options }: MergeContext,
): Promise<Map<Entry, Applied | undefined>> {
  const { root, commonDir } = target;
  const at = Date.now();
  const refs: [ref: string, commit: string][] = [];
  const own = await pLimit(AT_ONCE).map(
    accepted,
    async ({ entry, version, step }, position): Promise<[Entry, Applied | undefined]> => {
      const { run, journal } = entry;
      if (journal) return [entry, journal.applied];
      // Without a merge, the step is between the run's own commits. After one, it is between two trees.
      const from = step.to === version.theirs ? step.from : await git.commit(step.from, [], "Files before an apply");
      const to = step.to === version.theirs ? step.to : await git.commit(step.to, [from], "Files after an apply");
      refs.push([privateRef(run.checkout, "applied"), to]);
      return [
        entry,
        { root, commonDir, from, to, at, position, isElsewhere: !!options.into && root !== run.checkout.root },
      ];
    },
  );
  await git.updateRefs(refs);
  const applied = new Map(own);
  for (const [entry, { entry: holder }] of contained)
    applied.set(entry, entry.journal ? entry.journal.applied : asPartOf(holder.run, applied.get(holder)));
  return applied;
}

async function markApplied(
  { run, includes, repairs }: Entry,
  applied: Applied | undefined,
  { manager: { history } }: MergeContext,
): Promise<void> {
  const part = asPartOf(run, applied);
  for (const { id, saved } of includes)
    await history.amend(id, (other) =>
      other.appliedAs === saved && other.applied?.root === applied?.root ? {} : asApplied(other, saved, part),
    );
  for (const { id } of repairs) await history.amend(id, (repair) => asApplied(repair, repair.checkout?.saved, part));
  await history.amend(run.id, (record) => asApplied(record, run.checkout.saved, applied));
}

function asPartOf({ id }: RunRecord, applied: Applied | undefined): Applied | undefined {
  return applied && { ...applied, partOf: id };
}

/** A run that has gone on since it saved this commit still has changes to apply. */
function asApplied(
  { changes, checkout }: RunRecord,
  saved: string | undefined,
  applied: Applied | undefined,
): Partial<RunRecord> {
  return {
    appliedAs: saved,
    applied,
    changes: changes && checkout?.saved === saved ? { ...changes, applied: true } : changes,
  };
}
