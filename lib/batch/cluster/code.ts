// How the starter's files reach the machines.

import { messageOf, SubagentError } from "../../../protocol/errors.ts";
import type { Repository } from "../../shapes/checkout.ts";
import { bundleOf, unbundle } from "../../worktrees/bundle.ts";
import { Git } from "../../worktrees/git.ts";
import { findRepository } from "../../worktrees/repository.ts";
import type { Posting } from "./posting.ts";
import { LIMITS_MIB } from "./wire.ts";

const RECENT_COMMITS = 8;

export interface Clone {
  repository: Repository;
  git: Git;
  /** Its first commit, which all clones of a repository share. */
  identity: string;
  /** Commits of its history, ever fewer as they get older. */
  has: string[];
}

export async function cloneAt(cwd: string, otherwise: string): Promise<Clone> {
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
export async function offerCode({ git }: Clone, posting: Posting, snapshot: string, has: string[]): Promise<void> {
  const { redis } = posting.server;
  const known = (await git.run(["rev-list", "--ignore-missing", "--no-walk", ...has, "--"])).split("\n");
  const basis = await git.run(["merge-base", snapshot, ...known]);
  for (const sent of [snapshot, ...(await basesOf(posting))])
    if ((await git.attempt(["merge-base", "--is-ancestor", sent, basis], { allow: 1 })).exitCode === 0) return;
  const bundle = await bundleOf(git, snapshot, basis, LIMITS_MIB.code).catch((cause) => {
    const remedy = "Have Git ignore large files, or push them, pull on the workers and start those again.";
    throw new SubagentError("WORKTREE_FAILED", `The code cannot be sent, since ${messageOf(cause)}. ${remedy}`, {
      cause,
    });
  });
  await redis.hset(posting.key("code"), basis, bundle);
}

/** What a clone that is not listening yet is likely to have. */
export async function likelyCommits({ git }: Clone): Promise<string[]> {
  const pushed = await git.run(["rev-parse", "--remotes"]);
  const basis = pushed && (await git.run(["merge-base", "HEAD", ...pushed.split("\n").slice(0, 256)], { allow: 1 }));
  return [basis || "HEAD"];
}

/** Resolves to false if no bundle fits this clone yet. The starter sends one when it hears of the clone. */
export async function obtainCode({ git }: Clone, posting: Posting, snapshot: string): Promise<boolean> {
  for (const basis of await basesOf(posting)) {
    if (await git.resolve(`${snapshot}^{commit}`)) break;
    const bundle =
      (await git.resolve(`${basis}^{commit}`)) && (await posting.server.redis.hgetBuffer(posting.key("code"), basis));
    if (bundle) await unbundle(git, bundle);
  }
  return !!(await git.resolve(`${snapshot}^{commit}`));
}

async function basesOf(posting: Posting): Promise<string[]> {
  return (await posting.server.redis.hkeys(posting.key("code"))).filter((basis) => /^[\da-f]{40,64}$/.test(basis));
}
