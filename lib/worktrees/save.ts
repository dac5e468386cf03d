import { existsSync } from "node:fs";
import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Changes, Checkout } from "../domain/checkout.ts";
import { ignore } from "../shared/errors.ts";
import { adminDirectory } from "./environment.ts";
import { type Git, MODES, sharedGit } from "./git.ts";
import { submodulesOf, submodulesWithWork } from "./nested.ts";
import { agentsRefs, copyHistory, headBelow, privateRef } from "./publish.ts";
import { isNewSubmodule, stageWork } from "./stage.ts";
import { runsStashes } from "./stashes.ts";

interface Committed {
  base: string;
  commit: string;
  files: string[];
  /** Submodules with work that no commit of this repository can hold. */
  unsaved: string[];
  hasStrays: boolean;
}

interface Recorded {
  checkout: Checkout;
  changes: Changes | undefined;
}

/** Commits all that the agent did to the run's branch, and writes the patch. Call it once its commands have ended. */
export async function saveChanges(
  checkout: Checkout,
  folder: string,
  message: string,
): Promise<Recorded & Pick<Committed, "unsaved" | "hasStrays">> {
  const shared = sharedGit(checkout);
  // A killed git command may have left this lock file. With reftable, not even its folder exists.
  await rm(join(checkout.commonDir, `refs/heads/${checkout.branch}.lock`), { force: true }).catch(ignore);
  const { base, commit, files, ...notes } = existsSync(checkout.path)
    ? await commitWorktree(shared.inside(checkout), checkout, folder, message)
    : await committedAlready(shared, checkout);
  return {
    ...notes,
    ...(await recordWork({ ...checkout, base }, commit, files, folder, await agentsRefs(shared, checkout))),
  };
}

/** Saves a commit as the run's work: moves its branch, writes its patch, and moves `refs` to the copied commits. */
export async function recordWork(
  checkout: Checkout,
  saved: string,
  files: string[],
  folder: string,
  refs: [ref: string, commit: string][] = [],
): Promise<Recorded> {
  const [git, base] = [sharedGit(checkout), checkout.base as string];
  const head = checkout.head ?? (await headBelow(git, base));
  const tips = [saved, ...refs.map(([, commit]) => commit)];
  const copies = head === base ? undefined : await copyHistory(git, tips, base, head);
  for (const [ref, commit] of refs) await git.run(["update-ref", ref, copies?.get(commit) ?? commit, commit]);
  if (saved === base) return { checkout: { ...checkout, saved }, changes: undefined };

  const published = copies && (copies.get(saved) ?? saved);
  await git.updateRefs([
    [privateRef(checkout), saved],
    [`refs/heads/${checkout.branch}`, published ?? saved],
  ]);
  const patch = join(folder, "changes.patch");
  await writeFile(patch, "", { mode: 0o600 });
  await git.writePatch(base, saved, patch);
  return {
    checkout: { ...checkout, head, saved, published },
    changes: { branch: checkout.branch, patch, files: files.map((path) => path.toWellFormed()) },
  };
}

/** Finds what the run had committed, for a worktree whose directory no longer exists. */
async function committedAlready(git: Git, checkout: Checkout): Promise<Committed> {
  const { branch, base = "", head = base, saved = base } = checkout;
  const commit =
    (await git.resolve(head === base && !checkout.sandbox ? `refs/heads/${branch}` : `worktrees/${branch}/HEAD`)) ??
    saved;
  return { base, commit, files: await git.changedFiles(base, commit), unsaved: [], hasStrays: false };
}

async function commitWorktree(git: Git, checkout: Checkout, folder: string, message: string): Promise<Committed> {
  const { tree, base, changes } = await stageWork(git, checkout, folder);
  const [[head, tip, baseTree], original, strays] = await Promise.all([
    git.resolveAll(["HEAD", `refs/heads/${checkout.branch}`, `${base}^{tree}`]),
    submodulesOf(git, base),
    strayCommits(git, checkout),
  ]);
  const replaced = new Set(changes.filter(({ after }) => after.mode !== MODES.submodule).map(({ path }) => path));
  const nested = [
    ...[...original.keys()].filter((path) => !replaced.has(path)),
    ...changes.filter(isNewSubmodule).map(({ path }) => path),
    ...(checkout.setUp?.repositories ?? []),
  ];
  const unsaved = await submodulesWithWork(checkout, nested, original);

  // The agent may have switched branches, so each tip of its work becomes a parent and stays reachable.
  const isTipOurs = tip === checkout.head || tip === checkout.published;
  const ends = [...new Set([head, isTipOurs ? undefined : tip, base, ...strays])].filter(
    (commit) => commit !== undefined,
  );
  const parents = ends.length > 1 ? (await git.run(["merge-base", "--independent", ...ends])).split("\n") : ends;
  const [only] = parents;
  const isCommitted = parents.length === 1 && tree === (only === base ? baseTree : await git.resolve(`${only}^{tree}`));
  return {
    base,
    commit: isCommitted ? (only as string) : await git.commit(tree, parents, message),
    files: changes.map(({ path }) => path),
    unsaved,
    hasStrays: strays.length > 0,
  };
}

/** Finds the agent's stashes, and commits that it abandoned on a detached HEAD. Only reflogs record these. */
async function strayCommits(git: Git, checkout: Checkout): Promise<string[]> {
  // Most runs check nothing out, and the log file shows that without starting git. Reftable has no such file.
  const log = await readFile(join(adminDirectory(checkout), "logs", "HEAD"), "utf8").catch(ignore);
  const entries = log?.includes("checkout:") === false ? [] : await git.reflog("HEAD");
  const left = entries
    .flatMap(({ subject }) => /^checkout: moving from ([0-9a-f]{40,}) to/.exec(subject)?.[1] ?? [])
    .filter((commit) => commit !== checkout.base);
  const unreachable = left.length > 0 ? await git.run(["rev-list", "--ignore-missing", ...left, "--not", "--all"]) : "";
  return [...(await runsStashes(checkout)), ...left.filter((commit) => unreachable.includes(commit))];
}
