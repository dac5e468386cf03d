// Finds work that the agent left away from its HEAD. It would be lost with the run's repository.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import type { Git } from "../../git/git.ts";
import { adminDirectory, FIRST_REFS_FILE, gitDirectory, isLinked } from "../../git/layout.ts";
import { ignore } from "../../shared/errors.ts";
import { linkedStashes } from "./linked.ts";

/** The run's own branch is saved anyway, and the user's repository has those of its children. */
const RUNS_BRANCH = / refs\/heads\/subagent-.*-[\da-f]{8}-[\da-f]{4}$/;

/** The tips of the agent's branches, tags and stashes, and of commits that it abandoned on a detached HEAD. */
export async function strayCommits(git: Git, worktree: Worktree): Promise<string[]> {
  const found = await Promise.all([
    isLinked(worktree) ? linkedStashes(worktree) : commitsOnRefs(git, worktree),
    abandonedCommits(git, worktree),
  ]);
  return found.flat();
}

async function commitsOnRefs(git: Git, worktree: Worktree): Promise<string[]> {
  const [listed, first] = await Promise.all([
    git.run(["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/stash"]),
    readFile(join(adminDirectory(worktree), FIRST_REFS_FILE), "utf8"),
  ]);
  const unchanged = new Set(first.match(/^\w+ refs\/(heads|tags)\/.*/gm));
  const changed = listed.split("\n").filter((line) => line && !unchanged.has(line));
  const stashes = changed.some((line) => line.endsWith(" refs/stash")) ? await git.reflog("refs/stash") : [];
  const objects = changed.filter((line) => !RUNS_BRANCH.test(line)).map((line) => line.slice(0, line.indexOf(" ")));
  if (objects.length === 0) return [];

  const peeled = await git.resolveAll(objects.map((object) => `${object}^{commit}`));
  const tips = [...peeled.filter((tip) => tip !== undefined), ...stashes.map(({ commit }) => commit)];
  // What the user has already is not the agent's work. Nor is what a remote has, since the agent may have fetched it.
  const known = [worktree.base, ...[...unchanged].map((line) => line.slice(0, line.indexOf(" ")))];
  const input = `${[...tips, ...known.map((object) => `^${object}`)].join("\n")}\n`;
  const own = await git.run(["rev-list", "--ignore-missing", "--stdin", "--not", "--remotes"], { input });
  return tips.filter((tip) => own.includes(tip));
}

/** Only HEAD's reflog records these. */
async function abandonedCommits(git: Git, worktree: Worktree): Promise<string[]> {
  // Most runs check nothing out, and the log file shows that without starting git. Reftable has no such file.
  const log = await readFile(join(gitDirectory(worktree), "logs", "HEAD"), "utf8").catch(ignore);
  const entries = log?.includes("checkout:") === false ? [] : await git.reflog("HEAD");
  const left = entries
    .flatMap(({ subject }) => /^checkout: moving from ([0-9a-f]{40,}) to/.exec(subject)?.[1] ?? [])
    .filter((commit) => commit !== worktree.base);
  const unreachable = left.length > 0 ? await git.run(["rev-list", "--ignore-missing", ...left, "--not", "--all"]) : "";
  return left.filter((commit) => unreachable.includes(commit));
}
