import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { adminDirectory, type Git, nulSeparated, sharedGit } from "./git.ts";
import { flatten, submodulesOf, submodulesWithWork } from "./nested.ts";
import type { Changes, Checkout } from "./record.ts";
import { undoSetup } from "./set-up.ts";
import { addAll, statusOf, withIndexCopy } from "./snapshot.ts";

interface Committed {
  commit: string;
  /** Submodules with work that no commit of this repository can hold. */
  unsaved: string[];
  hasStrays: boolean;
}

export interface Saved extends Committed {
  changes: Changes | undefined;
}

/** Commits all that the agent did to the run's branch, and writes the patch. Call it once its commands have ended. */
export async function saveChanges(checkout: Checkout, folder: string, message: string): Promise<Saved> {
  const { branch, commonDir } = checkout;
  const base = checkout.base as string;
  const ref = `refs/heads/${branch}`;
  const shared = sharedGit(checkout);
  // A command that was killed may have left these.
  const locks = [join(adminDirectory(checkout), "index.lock"), join(commonDir, `${ref}.lock`)];
  await Promise.all(locks.map((lock) => rm(lock, { force: true })));

  const tip = await shared.resolve(ref);
  const committed = existsSync(checkout.path)
    ? await commitWorktree(shared.inside(checkout), checkout, { tip, folder, message })
    : { commit: tip ?? base, unsaved: [], hasStrays: false };
  const { commit } = committed;
  if (commit === base) return { ...committed, changes: undefined };

  await shared.run(["update-ref", ref, commit]);
  const patch = join(folder, "changes.patch");
  await writeFile(patch, "", { mode: 0o600 });
  await shared.writePatch(base, commit, patch);
  return { ...committed, changes: { branch, patch, files: await shared.changedFiles(base, commit) } };
}

async function commitWorktree(
  git: Git,
  checkout: Checkout,
  { tip, folder, message }: { tip: string | undefined; folder: string; message: string },
): Promise<Committed> {
  const base = checkout.base as string;
  const [head, original, strays] = await Promise.all([
    git.resolve("HEAD"),
    submodulesOf(git, base),
    strayCommits(git, checkout),
  ]);
  const fromSetUp = checkout.setUp?.repositories ?? [];
  const staged = await withIndexCopy(git, async (copy) => {
    await watchEveryFile(copy);
    // One pass over the files is the usual case. Git refuses it if the agent made a repository with no commit.
    await addAll(copy, fromSetUp).catch(async () => {
      await flatten(copy, (await statusOf(copy)).repositories, folder, fromSetUp);
      await addAll(copy, fromSetUp);
    });
    // Any other repository of the agent's now looks like a new submodule.
    const added = [...(await submodulesOf(copy, await copy.run(["write-tree"]))).keys()].filter(
      (path) => !original.has(path),
    );
    await flatten(copy, added, folder, fromSetUp);
    if (added.length > 0) await addAll(copy, fromSetUp);
    await undoSetup(copy, checkout, folder);
    return copy.run(["write-tree"]);
  });
  const unsaved = await submodulesWithWork(
    checkout.path,
    [...(await submodulesOf(git, staged)).keys(), ...fromSetUp],
    original,
  );

  // The agent may have left its branch. Every line of its commits stays reachable.
  const ends = [head, tip, base, ...strays].filter((commit) => commit !== undefined);
  const parents = (await git.run(["merge-base", "--independent", ...ends])).split("\n");
  const [only] = parents;
  const isCommitted = parents.length === 1 && (await git.resolve(`${only}^{tree}`)) === staged;
  return {
    commit: isCommitted ? (only as string) : await git.commit(staged, parents, message),
    unsaved,
    hasStrays: strays.length > 0,
  };
}

/** With `core.ignoreStat`, the agent's own git commands mark files as ones that git need never look at again. */
async function watchEveryFile(git: Git): Promise<void> {
  const marked = (await git.run(["ls-files", "-v", "-z"])).match(/(?<=(?:^|\0)[a-z] )[^\0]+/g);
  if (marked)
    await git.run(["update-index", "--no-assume-unchanged", "-z", "--stdin"], { input: nulSeparated(marked) });
}

/** The agent's stashes, and commits on a detached HEAD that it then left. Only a reflog knows of either. */
async function strayCommits(git: Git, { branch }: Checkout): Promise<string[]> {
  const reflog = (ref: string): Promise<string> =>
    git.run(["log", "--walk-reflogs", "--no-show-signature", "--ignore-missing", "--format=%H %gs", ref, "--"]);
  const stashes = (await reflog("refs/stash")).matchAll(new RegExp(`^(\\w+) (?:WIP on|On) ${branch}:`, "gm"));
  const left = [...(await reflog("HEAD")).matchAll(/checkout: moving from ([0-9a-f]{40,}) to/g)].map(
    ([, commit]) => commit as string,
  );
  const unreachable = left.length > 0 ? await git.run(["rev-list", "--ignore-missing", ...left, "--not", "--all"]) : "";
  return [
    ...[...stashes].map(([, commit]) => commit as string),
    ...left.filter((commit) => unreachable.includes(commit)),
  ];
}
