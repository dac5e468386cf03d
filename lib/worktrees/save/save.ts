import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { Git, MODES, sharedGit } from "../../git/git.ts";
import { isGone, isLinked } from "../../git/layout.ts";
import { ignore } from "../../shared/errors.ts";
import { repairRepository } from "../create/own-repository.ts";
import { privateRef, startRef } from "../refs.ts";
import { fetchBack } from "./fetch-back.ts";
import { linkedRefs } from "./linked.ts";
import { submodulesOf, submodulesWithWork } from "./nested.ts";
import { type Recorded, recordWork } from "./record-work.ts";
import { isNewSubmodule, stageWork } from "./stage.ts";
import { strayCommits } from "./strays.ts";

interface Committed {
  base: string;
  commit: string;
  files: string[];
  /** Submodules with work that no commit of this repository can hold. */
  unsaved: string[];
  hasStrays: boolean;
}

/** Commits all that the agent did to the run's branch, and writes the patch. Call it once its commands have ended. */
export async function saveChanges(
  worktree: Worktree,
  folder: string,
  message: string,
): Promise<Recorded & Pick<Committed, "unsaved" | "hasStrays">> {
  const shared = sharedGit(worktree);
  // A killed git command may have left this lock file. With reftable, not even its folder exists.
  await rm(join(worktree.commonDir, `refs/heads/${worktree.branch}.lock`), { force: true }).catch(ignore);
  const { base, commit, files, ...notes } = existsSync(worktree.path)
    ? await commitWorktree(shared.inside(worktree), worktree, folder, message)
    : await committedAlready(shared, worktree);
  const recorded = await recordWork({ ...worktree, base }, commit, files, folder, { refs: await linkedRefs(worktree) });
  if (recorded.changes && !recorded.changes.credentialIn)
    await showToParent(worktree, recorded.checkout.saved as string);
  return { ...notes, ...recorded };
}

/** A parent run has a repository of its own too, where it may want to merge its child's branch. */
async function showToParent({ root, rootId, branch, sandbox }: Worktree, saved: string): Promise<void> {
  if (!rootId || (await isGone({ root, rootId }))) return;
  const parent = new Git(root).confinedTo(sandbox).writingTo(join(root, ".git"));
  // The parent may have ended meanwhile, or broken its repository. The work is safe in the user's.
  await parent.updateRefs([[`refs/heads/${branch}`, saved]]).catch(ignore);
}

/** Finds what the user's repository has of the run's work, for a worktree whose directory no longer exists. */
async function committedAlready(git: Git, worktree: Worktree): Promise<Committed> {
  const { branch, base = "", head = base, saved = base } = worktree;
  const ref =
    isLinked(worktree) && (head !== base || worktree.sandbox) ? `worktrees/${branch}/HEAD` : privateRef(worktree);
  const onBranch = head === base && !worktree.sandbox ? await git.resolve(`refs/heads/${branch}`) : undefined;
  const commit = onBranch ?? (await git.resolve(ref)) ?? (await git.resolve(startRef(worktree))) ?? saved;
  return { base, commit, files: await git.changedFiles(base, commit), unsaved: [], hasStrays: false };
}

async function commitWorktree(git: Git, worktree: Worktree, folder: string, message: string): Promise<Committed> {
  await repairRepository(worktree);
  const { tree, base, changes } = await stageWork(git, worktree, folder);
  const [[head, tip, baseTree], usersTip, original, strays] = await Promise.all([
    git.resolveAll(["HEAD", `refs/heads/${worktree.branch}`, `${base}^{tree}`]),
    // The user may commit to the branch of a run that is being continued.
    worktree.saved && sharedGit(worktree).resolve(`refs/heads/${worktree.branch}`),
    submodulesOf(git, base),
    strayCommits(git, worktree),
  ]);
  const replaced = new Set(changes.filter(({ after }) => after.mode !== MODES.submodule).map(({ path }) => path));
  const nested = [
    ...[...original.keys()].filter((path) => !replaced.has(path)),
    ...changes.filter(isNewSubmodule).map(({ path }) => path),
    ...(worktree.setUp?.repositories ?? []),
  ];
  const unsaved = await submodulesWithWork(worktree, nested, original);

  // The agent may have switched branches, so each tip of its work becomes a parent and stays reachable.
  const ours = [worktree.head, worktree.published];
  const tips = [tip, usersTip === worktree.saved ? undefined : usersTip].filter((commit) => !ours.includes(commit));
  const ends = [...new Set([head, ...tips, base, ...strays])].filter((commit) => commit !== undefined);
  const parents = ends.length > 1 ? (await git.run(["merge-base", "--independent", ...ends])).split("\n") : ends;
  const [only] = parents;
  const isCommitted = parents.length === 1 && tree === (only === base ? baseTree : await git.resolve(`${only}^{tree}`));
  const commit = isCommitted ? (only as string) : await git.commit(tree, parents, message);
  await fetchBack(git, [commit]);
  return {
    base,
    commit,
    files: changes.map(({ path }) => path),
    unsaved,
    hasStrays: strays.some((stray) => stray !== head && parents.includes(stray)),
  };
}
