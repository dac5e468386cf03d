import { readFile, rename, rm, writeFile } from "node:fs/promises";
import * as v from "valibot";
import { ignore, messageOf, SubagentError } from "../../protocol/errors.ts";
import type { Changes, Checkout } from "../shapes/checkout.ts";
import { Git } from "./git.ts";
import { mergeTrees } from "./merge.ts";
import { ChangedMeanwhile, Replacement } from "./replace.ts";
import { workingTree } from "./snapshot.ts";

const MOST_ROUNDS = 5;

/** The trees that an apply leads between. It is on disk before the first file changes. */
const Journal = v.object({ from: v.string(), to: v.string() });
type Journal = v.InferOutput<typeof Journal>;

/**
 * Merges the changes into the parent's files, and never touches its index. Call it with the checkout's lock.
 * If it is cut short, the next call finishes the job. `commit` records that it is done.
 */
export async function applyChanges(checkout: Checkout, changes: Changes, commit: () => Promise<void>): Promise<void> {
  const git = new Git(checkout.root);
  const journalPath = `${changes.patch}.applying`;
  for (let round = 1; ; round++) {
    const begun = await readJournal(git, journalPath);
    let replacement: Replacement | undefined;
    try {
      replacement = await Replacement.begin(git);
      const merged = await mergeWithFiles(git, checkout, begun, changes.branch);
      await replacement.prepare(merged.from, merged.to);
      await writeFile(`${journalPath}.new`, JSON.stringify(merged), { mode: 0o600, flush: true });
      await rename(`${journalPath}.new`, journalPath);
      await replacement.carryOut();
      break;
    } catch (cause) {
      if (cause instanceof ChangedMeanwhile && round < MOST_ROUNDS) continue;
      const state = (await readJournal(git, journalPath))
        ? "Some of the files may be new already, and applying again does the rest."
        : "Nothing was changed.";
      throw new SubagentError("WORKTREE_FAILED", `${messageOf(cause)}. ${state}`, { cause });
    } finally {
      await replacement?.tidy();
    }
  }
  await commit();
  await rm(journalPath);
}

/** Always three ways: that a patch's context matches is no proof that it has found the right place. */
async function mergeWithFiles(
  git: Git,
  checkout: Checkout,
  begun: Journal | undefined,
  branch: string,
): Promise<Journal> {
  const { from: base, to: theirs } = begun ?? { from: checkout.base as string, to: checkout.saved as string };
  const ours = await workingTree(git, { evenIfIgnored: await git.differences(base, theirs) });
  // What was begun has its renames worked out. Each of its files is now as on one side or the other.
  const { tree, conflicts } = await mergeTrees(git, { base, ours, theirs, findsRenames: !begun });
  if (tree) return { from: ours, to: tree };
  throw new Error(
    `Commit your edits and merge the branch ${branch} by hand, since the changes conflict with your tree in ${conflicts.join(", ")}`,
  );
}

/** Nothing refers to its trees, so git may have collected them since. */
async function readJournal(git: Git, path: string): Promise<Journal | undefined> {
  const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), Journal), await readFile(path, "utf8").catch(ignore));
  if (!parsed.success) return undefined;
  const trees = await Promise.all(Object.values(parsed.output).map((tree) => git.resolve(`${tree}^{tree}`)));
  return trees.every(Boolean) ? parsed.output : undefined;
}
