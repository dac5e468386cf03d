import type { Difference, Git } from "./git.ts";
import { ChangedMeanwhile, Replacement } from "./replace.ts";
import { currentFiles } from "./snapshot.ts";

const MOST_ROUNDS = 5;

export interface Update {
  /** What the files are to become. */
  tree: string;
  /** True if the tree is right only if no file at all has changed meanwhile, as when it was tested. */
  needsSameFiles: boolean;
  /** Called when all is ready, just before the first file changes. */
  beforeWriting(): Promise<void>;
}

export async function filesNow(git: Git, incoming: Difference[]): Promise<string> {
  return (await currentFiles(git, { evenIfIgnored: incoming })).tree;
}

/**
 * Changes a checkout's files to what `merge` makes of them, and never touches the index. If the user edits them
 * meanwhile, it merges again. `incoming` gives the changes to be merged. The caller must hold the checkout's lock.
 */
export async function updateFiles<T extends Update>(
  git: Git,
  incoming: () => Difference[],
  merge: (tree: string) => Promise<T>,
): Promise<T> {
  for (let round = 1; ; round++) {
    const replacement = await Replacement.begin(git);
    try {
      const from = await filesNow(git, incoming());
      const update = await merge(from);
      const edited = update.needsSameFiles ? await git.changedFiles(from, await filesNow(git, incoming())) : [];
      if (edited.length > 0) throw new ChangedMeanwhile(`Something else keeps writing to ${edited[0]}`);
      await replacement.prepare(from, update.tree);
      await update.beforeWriting();
      await replacement.carryOut();
      return update;
    } catch (error) {
      if (!(error instanceof ChangedMeanwhile) || round === MOST_ROUNDS) throw error;
    } finally {
      await replacement.tidy();
    }
  }
}
