// A run of format 1 worked in a linked worktree of the user's repository. These find its work after a crash.

import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { Git, sharedGit } from "../../git/git.ts";
import { linkedDirectory } from "../../git/layout.ts";

export async function linkedStashes(worktree: Worktree): Promise<string[]> {
  const own = join(linkedDirectory(worktree), "own-stash");
  if (!existsSync(own)) return [];
  const git = new Git(own, { env: { GIT_DIR: own, GIT_OBJECT_DIRECTORY: join(worktree.commonDir, "objects") } });
  return (await git.confinedTo(worktree.sandbox).reflog("refs/stash")).map(({ commit }) => commit);
}

/** The branches and tags that the agent made on top of the user's uncommitted files, each with its commit. */
export async function linkedRefs(worktree: Worktree): Promise<[ref: string, commit: string][]> {
  const { base, head, branch } = worktree;
  if (base === head || !existsSync(join(linkedDirectory(worktree), "subagent-made-refs"))) return [];
  const format = "--format=%(refname) %(objecttype) %(objectname) %(worktreepath)";
  const listed = await sharedGit(worktree).run([
    "for-each-ref",
    format,
    `--contains=${base}`,
    "refs/heads",
    "refs/tags",
  ]);
  const refs: [string, string][] = [];
  for (const [, ref = "", commit = "", checkedOutAt] of listed.matchAll(/^(\S+) commit (\w+) ?(.*)$/gm)) {
    // Other runs may have started from the same commit.
    const isRunsBranch = ref.startsWith("refs/heads/subagent-");
    const isCheckedOutElsewhere = checkedOutAt && basename(checkedOutAt) !== branch;
    if (!isRunsBranch && !isCheckedOutElsewhere) refs.push([ref, commit]);
  }
  return refs;
}
