// Makes a run's worktree, in a slot of the pool that may still have an earlier run's files:
//
//   1. start.ts           chooses the commit to start from: the parent's files as they are now, or earlier work.
//   2. own-repository.ts  makes the run's repository, and checks that commit out.
//   3. populate.ts        adds submodules and the user's ignored files, and removes what an earlier run left.
//   4. set-up.ts          installs dependencies and runs the user's commands.
//   5. first-build.ts     builds a compiled project, once for all the tasks of a batch that use the slot.
//
// Nothing here cleans up after a failure. The caller has stored the worktree's name, so any manager can remove it.

import { cp, mkdir, rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { ReadyWorktree, Repository, Worktree } from "../../domain/changes/worktree.ts";
import { Git } from "../../git/git.ts";
import { gitDirectory } from "../../git/layout.ts";
import { RUN_MARKER } from "../../shared/process-id.ts";
import { runFileTask } from "../ignored/client.ts";
import { commandTime } from "../ignored/ignored-output.ts";
import { removeWorktree } from "../remove.ts";
import { fetchBack } from "../save/fetch-back.ts";
import { slotPaths, worktreesFolder } from "../slot.ts";
import { buildOnce } from "./first-build.ts";
import { createRepository, hideCredentials } from "./own-repository.ts";
import { type Populated, populate } from "./populate.ts";
import type { Preparation } from "./preparation.ts";
import { runSetUp } from "./set-up.ts";
import { chooseStart, type Start } from "./start.ts";

const SLUG_LIMIT = 32;

/** Makes a worktree that is ready to test. `named` comes from `nameWorktree`, and has been placed in the slot. */
export async function createWorktree(named: Worktree, preparation: Preparation): Promise<ReadyWorktree> {
  const { runId, slot, resume, ignoredFiles, sandbox, signal } = preparation;
  // The marker lets a later manager end these commands if Pi dies now.
  const git = new Git(named.root, { env: { [RUN_MARKER]: runId }, signal });
  const start = await chooseStart(git, named, preparation);
  const populated = await fillOrStartOver(git, named, start, preparation);
  const filled: ReadyWorktree = {
    ...named,
    base: start.base,
    head: start.head,
    includes: resume?.includes ?? [],
    installedLockfiles: resume?.installedLockfiles,
    redirects: populated.redirects,
    sandbox: sandbox?.forGit(named),
  };
  await hideCredentials(filled);

  const commandsStartedAt = Date.now();
  const worktree = { ...filled, ...(await runSetUp(git.inside(named), filled, populated, preparation)) };
  const { setUp } = worktree;
  // Saving needs the set-up's tree, even if the agent prunes its repository.
  if (setUp && setUp.after !== setUp.before) await fetchBack(git.inside(filled), [setUp.after]);
  await buildOnce(worktree, populated, preparation);
  if (setUp) worktree.commandTimes = [commandTime(commandsStartedAt)];

  if (ignoredFiles)
    await runFileTask("restoreIgnoredFiles", { ...ignoredFiles, root: worktree.path, slot: slot.path }, signal);
  return { ...worktree, phase: "ready" };
}

/** Creates a worktree outside the pool, with only the files that git tracks. */
export async function createPlainWorktree(worktree: Worktree, commit: string): Promise<void> {
  await createRepository(new Git(worktree.root), worktree, { commit, isPrivate: true });
}

/** Names the worktree and its branch. `name` is only a hint for people: the run's ID makes the result unique. */
export function nameWorktree(name: string, runId: string, repository: Repository, storageDir: string): Worktree {
  const withoutAccents = name.normalize("NFKD").replace(/\p{M}/gu, "");
  const words = withoutAccents.toLowerCase().match(/[a-z0-9]+/g) ?? ["work"];
  // The name has no slash, because an existing branch called "subagent" would block every "subagent/..." branch.
  const branch = ["subagent", words.join("-").slice(0, SLUG_LIMIT), runId.slice(0, 13)].join("-");
  return { ...repository, branch, path: join(worktreesFolder(storageDir), branch), phase: "creating" };
}

/** The slot's last run may have left its files in any state. If they cannot be reset, they are made anew. */
async function fillOrStartOver(
  git: Git,
  worktree: Worktree,
  start: Start,
  preparation: Preparation,
): Promise<Populated> {
  const { slot, signal } = preparation;
  try {
    return await fill(git, worktree, start, preparation);
  } catch (error) {
    if (!slot.isReused || signal.aborted) throw error;
  }
  await removeWorktree(worktree);
  await runFileTask("emptySlot", slot.path, signal);
  slot.isReused = false;
  slot.installed = undefined;
  return fill(git, worktree, start, preparation);
}

/** Gives the worktree its repository and all its files. In a reused slot, only those that differ are written. */
async function fill(git: Git, worktree: Worktree, start: Start, preparation: Preparation): Promise<Populated> {
  const { slot } = preparation;
  const paths = slotPaths(slot.path);
  await mkdir(dirname(worktree.path), { recursive: true });
  if (slot.isReused) await rename(paths.idle, worktree.path);
  await createRepository(git, worktree, {
    commit: start.commit,
    isPrivate: start.head !== start.base,
    index: slot.isReused ? paths.index : undefined,
  });
  const populated = await populate(git.inside(worktree), worktree, preparation);
  // Keep the timestamp: git compares it with the entries' times to detect an edit made in the same instant.
  await cp(join(gitDirectory(worktree), "index"), paths.index, { preserveTimestamps: true });
  return populated;
}
