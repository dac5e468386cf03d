// Makes the repository of one run. It has copies of the user's refs, settings and hooks, and borrows their objects.

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { copyFile, cp, mkdir, realpath, rm, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { type Git, sharedGit } from "../../git/git.ts";
import { adminDirectoryAt, FIRST_REFS_FILE, ORIGIN_FILE, type Origin, originOf } from "../../git/layout.ts";
import { borrowLfsObjects } from "../../git/lfs.ts";
import { SubagentError } from "../../shared/errors.ts";
import { startRef } from "../refs.ts";
import { slotPaths } from "../slot.ts";
import { copyGitFiles } from "./git-files.ts";
import { readUsersConfig, type UsersConfig, writeConfig } from "./own-config.ts";

const COPIED_REFS = ["refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace"];

interface FirstCommit {
  commit: string;
  /** Whether the history holds the user's uncommitted files. HEAD is then detached, and nothing can be pushed. */
  isPrivate: boolean;
  /** The index of the files that are in the worktree already. */
  index?: string;
}

/** Makes the repository, and checks the commit out. The user's repository must have that commit. */
export async function createRepository(git: Git, worktree: Worktree, start: FirstCommit): Promise<void> {
  const { path, commonDir, branch } = worktree;
  const gitDir = join(path, ".git");
  const admin = adminDirectoryAt(path);
  // If the parent is a run, the settings still come from the user's checkout.
  const root = (await originOf(worktree.root))?.root ?? worktree.root;
  await removeRepository(path);
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  await Promise.all([join(gitDir, "info"), admin].map((folder) => mkdir(folder, { recursive: true })));
  await writeSkeleton(gitDir, commonDir, start.isPrivate ? start.commit : `ref: refs/heads/${branch}`);

  const [config] = await allFinished([
    readUsersConfig(root, commonDir),
    copyRefs(worktree),
    // The user's `git gc` knows nothing of this repository.
    sharedGit(worktree).updateRefs([[startRef(worktree), start.commit]]),
  ]);
  // Only a disk that ignores case finds `.git` under this name.
  const ignoresCase = existsSync(join(path, ".GIT")) || config.isOn("core.ignorecase");
  const origin: Origin = {
    id: randomUUID(),
    root,
    commonDir,
    start: start.commit,
    lfsStore: config.lfsStore,
    ignoresCase,
  };
  await allFinished([
    writeConfig(worktree, config, { isPrivate: start.isPrivate, ignoresCase }),
    copyGitFiles(worktree, config),
    copyDefaultBranches(worktree, config),
    borrowLfsObjects(worktree, config.lfsStore),
    writeFile(join(admin, ORIGIN_FILE), JSON.stringify(origin)),
    // Our commands use the admin directory as git's common directory, so it must lead to the agent's objects and refs.
    ...["objects", "refs", "info"].map((name) => symlink(join(gitDir, name), join(admin, name), "junction")),
    start.isPrivate ? undefined : writeFile(join(gitDir, "refs/heads", branch), `${start.commit}\n`),
    start.index ? cp(start.index, join(gitDir, "index"), { preserveTimestamps: true }) : undefined,
  ]);
  // Git LFS would otherwise hard-link the user's objects into a store that the agent can write.
  await git.inside(worktree).configured(`lfs.storage=${config.lfsStore}`).run(["reset", "--hard", "--quiet"]);
}

/** Writes the configuration again, without the credentials that the run's sandbox hides. Checking out may need them. */
export async function hideCredentials(worktree: Worktree): Promise<void> {
  if (!worktree.sandbox?.rules.some(({ substitute }) => substitute)) return;
  const { root, commonDir, ignoresCase } = (await originOf(worktree.path)) as Origin;
  const isPrivate = worktree.head !== worktree.base;
  await writeConfig(worktree, await readUsersConfig(root, commonDir), { isPrivate, ignoresCase });
}

export async function removeRepository(worktree: string): Promise<void> {
  for (const path of [join(worktree, ".git"), adminDirectoryAt(worktree)])
    await rm(path, { recursive: true, force: true, maxRetries: 5 });
}

/** If the agent has deleted `.git`, or made a new one, puts back what is needed to compare its files with the start. */
export async function repairRepository({ path, slot }: Worktree): Promise<void> {
  const gitDir = join(await realpath(path), ".git");
  const origin = await originOf(path);
  const isWhole = ["HEAD", "refs", "objects/info/alternates"].every((name) => existsSync(join(gitDir, name)));
  if (!origin || isWhole) return;
  // Through a link, we would write outside the worktree.
  for (const folder of ["", "refs", "refs/heads", "objects", "objects/info"].map((name) => join(gitDir, name)))
    if (existsSync(folder) && (await realpath(folder)) !== folder)
      throw new SubagentError("WORKTREE_FAILED", `the subagent replaced ${folder} with a link`);
  await writeSkeleton(gitDir, origin.commonDir, origin.start);
  // Only the first index says which files a sparse checkout leaves out.
  if (slot) await cp(slotPaths(slot).index, join(gitDir, "index"), { force: false, preserveTimestamps: true });
}

/** Writes whatever is missing of the least that git takes for a repository. That is far faster than `git init`. */
async function writeSkeleton(gitDir: string, commonDir: string, head: string): Promise<void> {
  const folders = ["refs/heads", "objects/info", "objects/pack"];
  await Promise.all(folders.map((name) => mkdir(join(gitDir, name), { recursive: true })));
  const files = { HEAD: head, "objects/info/alternates": join(commonDir, "objects") };
  for (const [name, line] of Object.entries(files))
    if (!existsSync(join(gitDir, name))) await writeFile(join(gitDir, name), `${line}\n`, { flag: "wx" });
}

/** Git writes them all to one file, whichever format the user's refs have. */
async function copyRefs(worktree: Worktree): Promise<void> {
  const outputFile = join(adminDirectoryAt(worktree.path), FIRST_REFS_FILE);
  await sharedGit(worktree).run(["for-each-ref", "--format=%(objectname) %(refname)", ...COPIED_REFS], { outputFile });
  await copyFile(outputFile, join(worktree.path, ".git/packed-refs"));
}

/** A remote's HEAD names its default branch, which a packed ref cannot do. */
async function copyDefaultBranches(worktree: Worktree, { entries }: UsersConfig): Promise<void> {
  const heads = entries
    .flatMap(({ key }) => /^remote\.(.+)\.url$/.exec(key)?.[1] ?? [])
    .map((name) => `refs/remotes/${name}/HEAD`);
  if (heads.length === 0) return;
  const listed = await sharedGit(worktree).run(["for-each-ref", "--format=%(refname) %(symref)", ...heads]);
  for (const [, ref = "", target] of listed.matchAll(/^(\S+) (\S+)$/gm)) {
    const file = join(worktree.path, ".git", ref);
    await mkdir(dirname(file), { recursive: true });
    await writeFile(file, `ref: ${target}\n`);
  }
}

/** Like `Promise.all`, but no step is still writing when a failure leads to the clean-up. */
async function allFinished<T extends unknown[] | []>(steps: T): Promise<{ -readonly [K in keyof T]: Awaited<T[K]> }> {
  await Promise.allSettled(steps);
  return Promise.all(steps);
}
