import { existsSync } from "node:fs";
import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ignore } from "../../protocol/errors.ts";
import type { Changes, Checkout } from "../shapes/checkout.ts";
import { adminDirectory } from "./environment.ts";
import { type Git, MODES, sharedGit } from "./git.ts";
import { submodulesOf, submodulesWithWork } from "./nested.ts";
import { isNewSubmodule, stageWork } from "./stage.ts";
import { runsStashes } from "./stashes.ts";

interface Committed {
  commit: string;
  files: string[];
  /** Submodules with work that no commit of this repository can hold. */
  unsaved: string[];
  hasStrays: boolean;
}

export interface Saved extends Omit<Committed, "files"> {
  changes: Changes | undefined;
}

/** Commits all that the agent did to the run's branch, and writes the patch. Call it once its commands have ended. */
export async function saveChanges(checkout: Checkout, folder: string, message: string): Promise<Saved> {
  const { branch, commonDir } = checkout;
  const base = checkout.base as string;
  const ref = `refs/heads/${branch}`;
  const shared = sharedGit(checkout);
  // A command that was killed may have left this. With reftable, not even its folder exists.
  await rm(join(commonDir, `${ref}.lock`), { force: true }).catch(ignore);

  const { commit, files, ...notes } = existsSync(checkout.path)
    ? await commitWorktree(shared.inside(checkout), checkout, folder, message)
    : await committedAlready(shared, checkout);
  if (commit === base) return { ...notes, commit, changes: undefined };

  await shared.run(["update-ref", ref, commit]);
  const patch = join(folder, "changes.patch");
  await writeFile(patch, "", { mode: 0o600 });
  await shared.writePatch(base, commit, patch);
  return { ...notes, commit, changes: { branch, patch, files } };
}

async function committedAlready(git: Git, { branch, base = "" }: Checkout): Promise<Committed> {
  const commit = (await git.resolve(`refs/heads/${branch}`)) ?? base;
  return { commit, files: await git.changedFiles(base, commit), unsaved: [], hasStrays: false };
}

async function commitWorktree(git: Git, checkout: Checkout, folder: string, message: string): Promise<Committed> {
  const base = checkout.base as string;
  const [[head, tip, baseTree], original, strays] = await Promise.all([
    git.resolveAll(["HEAD", `refs/heads/${checkout.branch}`, `${base}^{tree}`]),
    submodulesOf(git, base),
    strayCommits(git, checkout),
  ]);
  const { tree, changes } = await stageWork(git, checkout, folder);
  const replaced = new Set(changes.filter(({ after }) => after.mode !== MODES.submodule).map(({ path }) => path));
  const nested = [
    ...[...original.keys()].filter((path) => !replaced.has(path)),
    ...changes.filter(isNewSubmodule).map(({ path }) => path),
    ...(checkout.setUp?.repositories ?? []),
  ];
  const unsaved = await submodulesWithWork(checkout.path, nested, original);

  // The agent may have left its branch. Every line of its commits stays reachable.
  const ends = [...new Set([head, tip, base, ...strays])].filter((commit) => commit !== undefined);
  const parents = ends.length > 1 ? (await git.run(["merge-base", "--independent", ...ends])).split("\n") : ends;
  const [only] = parents;
  const isCommitted = parents.length === 1 && tree === (only === base ? baseTree : await git.resolve(`${only}^{tree}`));
  return {
    commit: isCommitted ? (only as string) : await git.commit(tree, parents, message),
    files: changes.map(({ path }) => path),
    unsaved,
    hasStrays: strays.length > 0,
  };
}

/** The agent's stashes, and commits on a detached HEAD that it then left. Only a reflog knows of either. */
async function strayCommits(git: Git, checkout: Checkout): Promise<string[]> {
  // Most runs never check anything out, which shows without a command. Reftable keeps its logs in another place.
  const log = await readFile(join(adminDirectory(checkout), "logs", "HEAD"), "utf8").catch(ignore);
  const entries = log?.includes("checkout:") === false ? [] : await git.reflog("HEAD");
  const left = entries.flatMap(({ subject }) => /^checkout: moving from ([0-9a-f]{40,}) to/.exec(subject)?.[1] ?? []);
  const unreachable = left.length > 0 ? await git.run(["rev-list", "--ignore-missing", ...left, "--not", "--all"]) : "";
  return [...(await runsStashes(checkout)), ...left.filter((commit) => unreachable.includes(commit))];
}
