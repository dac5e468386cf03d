// Writes what a queue has accepted to the user's files. Applying and undoing both do it.
import pLimit from "p-limit";
import type { Applied } from "../domain/checkout.ts";
import { messageOf, SubagentError } from "../shared/errors.ts";
import { filesNow, updateFiles } from "../worktrees/update-files.ts";
import type { MergeContext } from "./context.ts";
import type { Entry } from "./entry.ts";
import { removeJournal, writeJournal } from "./journal.ts";
import { BrokenWithout, type MergeQueue } from "./queue.ts";

export const PARTLY_CHANGED = "Some of the files may be new already, and the same command does the rest.";

const AT_ONCE = 8;

export interface FileChange {
  action: "apply" | "undo";
  entries: Entry[];
  merge(tree: string): Promise<MergeQueue>;
  dependsOnAllFiles: boolean;
  /** What to note for each entry that is written, once it is known that the files will change. */
  describe(queue: MergeQueue): Promise<Map<Entry, Applied | undefined>>;
  /** Records that the entry has been written. */
  commit(entry: Entry, applied: Applied | undefined): Promise<void>;
}

export async function changeFiles(change: FileChange, { git, options, signal }: MergeContext): Promise<MergeQueue> {
  const { action, entries } = change;
  const incoming = (): Entry["versions"][number]["differences"] =>
    entries.flatMap(({ versions }) => versions.flatMap(({ differences }) => differences));
  if (options.dryRun) return change.merge(await filesNow(git, incoming()));

  let written = new Map<Entry, Applied | undefined>();
  const { queue } = await updateFiles(git, incoming, async (from) => {
    const queue = await change.merge(from);
    const to = await queue.merger.tree();
    const beforeWriting = async (): Promise<void> => {
      written = await change.describe(queue);
      await pLimit(AT_ONCE).map(written, ([{ run }, applied]) => writeJournal(run, action, { from, to, applied }));
    };
    return { queue, tree: to, needsSameFiles: change.dependsOnAllFiles && to !== from, beforeWriting };
  }).catch((cause) => {
    if (cause instanceof BrokenWithout || signal.aborted) throw cause;
    const state = written.size > 0 || entries.some(({ journal }) => journal) ? PARTLY_CHANGED : "Nothing was changed.";
    throw new SubagentError("WORKTREE_FAILED", `${messageOf(cause).replace(/\.$/, "")}. ${state}`, { cause });
  });

  // A run that includes another writes that one's record too, so those commits must not overlap.
  const hasIncludes = entries.some(({ run }) => run.checkout.includes?.length);
  await pLimit(hasIncludes ? 1 : AT_ONCE).map(written, async ([entry, applied]) => {
    // A kill may have left the opposite action's journal after that was recorded. It must not outlive this record.
    await removeJournal(entry.run, action === "apply" ? "undo" : "apply");
    await change.commit(entry, applied);
    await removeJournal(entry.run, action);
  });
  return queue;
}
