// Sends the coordinator's files to the worker nodes, as git bundles of what their clones lack.

import type { Repository } from "../../domain/changes/worktree.ts";
import { bundleOf, unbundle } from "../../git/bundle.ts";
import { Git } from "../../git/git.ts";
import { findRepository } from "../../git/repository.ts";
import { messageOf, SubagentError } from "../../shared/errors.ts";
import type { RemoteQueue } from "./redis/remote-queue.ts";
import { LIMITS_MIB } from "./wire.ts";

const RECENT_COMMITS = 8;

export interface Clone {
  repository: Repository;
  git: Git;
  /** Its first commit, which all clones of a repository share. */
  identity: string;
  /** A sample of its history, sparser with age, from which the coordinator finds a common ancestor. */
  has: string[];
}

/** `otherwise` is the remedy to show if `cwd` is in no repository. */
export async function findClone(cwd: string, otherwise: string): Promise<Clone> {
  const repository = await findRepository(cwd, otherwise);
  const git = new Git(repository.root);
  if ((await git.run(["rev-parse", "--is-shallow-repository"])) === "true") {
    throw new SubagentError(
      "WORKTREE_FAILED",
      `${repository.root} is a shallow clone, and a queue knows a repository by its first commit. Run "git fetch --unshallow".`,
    );
  }
  const history = (await git.run(["rev-list", "--first-parent", "HEAD", "--"])).split("\n");
  const identity = history.at(-1) as string;
  const sample = history.filter((_, age) => age < RECENT_COMMITS || Number.isInteger(Math.log2(age)));
  return { repository, git, identity, has: [...new Set([...sample, identity])] };
}

/** Makes sure that a clone with these commits can get the snapshot. A bundle that serves it already is not sent again. */
export async function offerCode(
  { git }: Clone,
  remoteQueue: RemoteQueue,
  snapshot: string,
  has: string[],
): Promise<void> {
  const { redis } = remoteQueue.server;
  const known = (await git.run(["rev-list", "--ignore-missing", "--no-walk", ...has, "--"])).split("\n");
  const basis = await git.run(["merge-base", snapshot, ...known]);
  for (const sent of [snapshot, ...(await basesOf(remoteQueue))])
    if ((await git.attempt(["merge-base", "--is-ancestor", sent, basis], { allow: 1 })).exitCode === 0) return;
  const bundle = await bundleOf(git, snapshot, basis, LIMITS_MIB.code).catch((cause) => {
    const remedy = "Have Git ignore large files, or push them, pull on the worker nodes and start those again.";
    throw new SubagentError("WORKTREE_FAILED", `The code cannot be sent, since ${messageOf(cause)}. ${remedy}`, {
      cause,
    });
  });
  await redis.hset(remoteQueue.key("code"), basis, bundle);
}

/** The commits that a node which has not registered yet is likely to have: those that were pushed. */
export async function likelyCommits({ git }: Clone): Promise<string[]> {
  const pushed = await git.run(["rev-parse", "--remotes"]);
  const basis = pushed && (await git.run(["merge-base", "HEAD", ...pushed.split("\n").slice(0, 256)], { allow: 1 }));
  return [basis || "HEAD"];
}

/** Resolves to false if no bundle fits this clone yet. The coordinator sends one when it sees the node. */
export async function obtainCode({ git }: Clone, remoteQueue: RemoteQueue, snapshot: string): Promise<boolean> {
  for (const basis of await basesOf(remoteQueue)) {
    if (await git.resolve(`${snapshot}^{commit}`)) break;
    if (!(await git.resolve(`${basis}^{commit}`))) continue;
    const bundle = await remoteQueue.server.redis.hgetBuffer(remoteQueue.key("code"), basis);
    if (bundle) await unbundle(git, bundle);
  }
  return !!(await git.resolve(`${snapshot}^{commit}`));
}

/** Each bundle is stored under its basis: the commit that a clone needs in order to use it. */
async function basesOf(remoteQueue: RemoteQueue): Promise<string[]> {
  return (await remoteQueue.server.redis.hkeys(remoteQueue.key("code"))).filter((basis) =>
    /^[\da-f]{40,64}$/.test(basis),
  );
}
