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
  // Each line of both has an object and the name of its ref.
  const [refsNow, refsAtStart] = await Promise.all([
    git.run(["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/stash"]),
    readFile(join(adminDirectory(worktree), FIRST_REFS_FILE), "utf8"),
  ]);
  const objectOf = (line: string): string => line.slice(0, line.indexOf(" "));
  const usersRefs = new Set(refsAtStart.match(/^\w+ refs\/(heads|tags)\/.*/gm));
  const agentsRefs = refsNow.split("\n").filter((line) => line && !usersRefs.has(line) && !RUNS_BRANCH.test(line));
  if (agentsRefs.length === 0) return [];

  const hasStash = agentsRefs.some((line) => line.endsWith(" refs/stash"));
  const stashes = hasStash ? await git.reflog("refs/stash") : [];
  const commits = await git.resolveAll(agentsRefs.map((line) => `${objectOf(line)}^{commit}`));
  const tips = [...commits.filter((tip) => tip !== undefined), ...stashes.map(({ commit }) => commit)];
  // What the user has already is not the agent's work. Nor is what a remote has, since the agent may have fetched it.
  const known = [worktree.base, ...[...usersRefs].map(objectOf)];
  const input = `${[...tips, ...known.map((object) => `^${object}`)].join("\n")}\n`;
  const own = await git.run(["rev-list", "--ignore-missing", "--stdin", "--not", "--remotes"], { input });
  return tips.filter((tip) => own.includes(tip));
}

/** The commits that the agent made on a detached HEAD and then left. Only HEAD's reflog records these. */
async function abandonedCommits(git: Git, worktree: Worktree): Promise<string[]> {
  // Most runs check nothing out, and the log file shows that without starting git. If it cannot be read, as with
  // reftable, git is asked.
  const log = await readFile(join(gitDirectory(worktree), "logs", "HEAD"), "utf8").catch(ignore);
  if (log !== undefined && !log.includes("checkout:")) return [];
  const left = (await git.reflog("HEAD"))
    .flatMap(({ subject }) => /^checkout: moving from ([0-9a-f]{40,}) to/.exec(subject)?.[1] ?? [])
    .filter((commit) => commit !== worktree.base);
  if (left.length === 0) return [];
  const unreachable = await git.run(["rev-list", "--ignore-missing", ...left, "--not", "--all"]);
  return left.filter((commit) => unreachable.includes(commit));
}
