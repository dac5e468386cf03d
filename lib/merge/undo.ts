import { existsSync } from "node:fs";
import type { RunRecord } from "../domain/record.ts";
import { shortId } from "../domain/views.ts";
import { messageOf } from "../shared/errors.ts";
import { restoreBranches } from "../worktrees/branches.ts";
import { removeSameLines } from "../worktrees/conflicts.ts";
import { type ChangedRun, type MergeContext, type Resolutions, refused } from "./context.ts";
import { type Entry, entriesOf, interrupted, versionOf } from "./entry.ts";
import { changeFiles, PARTLY_CHANGED } from "./files.ts";
import { readJournal } from "./journal.ts";
import { MergeQueue } from "./queue.ts";

/** Takes applied changes back out of the user's files, the latest first, and keeps what the user has done since. */
export async function undoApplies(runs: ChangedRun[], context: MergeContext): Promise<Resolutions> {
  const { git, signal, options } = context;
  const resolutions: Resolutions = new Map();
  const latestFirst = runs
    .toReversed()
    .sort(({ applied: a }, { applied: b }) => (b?.at ?? 0) - (a?.at ?? 0) || (b?.position ?? 0) - (a?.position ?? 0));
  const own = latestFirst.filter(({ applied }) => !applied?.partOf);
  const entries = await entriesOf(own, resolutions, async (run) => {
    const { from, to } = run.applied ?? { from: run.checkout.base, to: run.checkout.saved };
    const entry = { run, key: run.id, versions: [await versionOf(git, run, to, from)], includes: [], repairs: [] };
    const journal = await readJournal(git, run, "undo");
    return journal ? interrupted(git, entry, journal) : entry;
  });
  const merge = async (tree: string): Promise<MergeQueue> => {
    const queue = new MergeQueue(git, tree, { isForDisk: true, resolveHunk: removeSameLines, signal });
    await queue.add(entries.toSorted((a, b) => Number(!!b.journal) - Number(!!a.journal)));
    return queue;
  };
  const undoneIn = ({ rejected }: MergeQueue): Entry[] => entries.filter((entry) => !rejected.has(entry));
  const queue = await changeFiles(
    {
      action: "undo",
      entries,
      merge,
      dependsOnAllFiles: false,
      describe: async (queue) => new Map(undoneIn(queue).map((entry) => [entry, undefined])),
      commit: ({ run }) => markUnapplied(run, context),
    },
    context,
  );

  const undone = undoneIn(queue).map(({ run }) => run);
  if (!options.dryRun)
    await restoreBranches(undone.map(({ checkout }) => checkout).filter(({ commonDir }) => existsSync(commonDir)));
  for (const { id } of undone) resolutions.set(id, { outcome: "undone" });
  for (const [{ run, journal }, why] of queue.rejected) {
    const conflicts = "conflicts" in why ? why.conflicts : undefined;
    const cause =
      "error" in why
        ? messageOf(why.error)
        : `Later edits to ${conflicts?.join(", ")} overlap its changes. Undo those first`;
    resolutions.set(run.id, {
      ...refused(`${cause}. ${journal ? PARTLY_CHANGED : "Nothing was changed."}`),
      conflicts,
    });
  }
  for (const { id, applied: { partOf } = {} } of runs) {
    if (!partOf) continue;
    const reason = `Its changes were applied as a part of run ${shortId(partOf)}. Undo that one.`;
    resolutions.set(id, resolutions.get(partOf)?.outcome === "undone" ? { outcome: "undone" } : refused(reason));
  }
  return resolutions;
}

async function markUnapplied(run: ChangedRun, { manager: { history } }: MergeContext): Promise<void> {
  const asUnapplied = ({ changes }: RunRecord): Partial<RunRecord> => {
    const { applied, ...unapplied } = changes ?? {};
    return { appliedAs: undefined, applied: undefined, changes: changes && (unapplied as typeof changes) };
  };
  // A run that was applied before this was recorded does not say which others came with it, and most often all did.
  const cameWithIt = (other: RunRecord): boolean => (run.applied ? other.applied?.partOf === run.id : !other.applied);
  for (const id of [...(run.checkout.includes ?? []).map(({ id }) => id), ...(run.repairedBy ?? [])])
    await history.amend(id, (other) => (cameWithIt(other) ? asUnapplied(other) : {}));
  await history.amend(run.id, asUnapplied);
}
