import { rm } from "node:fs/promises";
import { ignore, messageOf, SubagentError } from "../../protocol/errors.ts";
import { Git } from "./git.ts";
import type { Changes, Checkout } from "./record.ts";
import { workingTree } from "./snapshot.ts";

/** Changes the parent's files, and never its index. It applies everything or nothing. */
export async function applyChanges(checkout: Checkout, { patch, branch, files }: Changes): Promise<void> {
  if (files.length === 0) return;
  const git = new Git(checkout.root);
  const apply = (file: string): Promise<string> => git.run(["apply", "--whitespace=nowarn", "--allow-empty", file]);
  const refusal = await apply(patch).then(ignore, messageOf);
  if (refusal === undefined) return;

  // The parent has moved on. A merge in memory tells real conflicts from edits that are merely close.
  const base = checkout.base as string;
  const ours = await workingTree(git);
  const sides = await Promise.all(
    [ours, `refs/heads/${branch}^{tree}`].map((tree) => git.commit(tree, [base], "For a trial merge")),
  );
  const [merged, ...conflicts] = await git
    .list(["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ...sides], { allow: 1 })
    .catch(() => []);
  if (!merged || conflicts.length > 0) {
    const where = merged ? `in ${conflicts.join(", ")}` : `(${refusal})`;
    throw new SubagentError(
      "WORKTREE_FAILED",
      `The changes conflict with your tree ${where}. Nothing was changed. Merge the branch ${branch} by hand.`,
    );
  }
  const rebased = `${patch}.rebased`;
  await git.writePatch(ours, merged, rebased);
  await apply(rebased).finally(() => rm(rebased));
}
