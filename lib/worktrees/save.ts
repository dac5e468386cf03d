import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { adminDirectory, type Git, sharedGit } from "./git.ts";
import { flatten, submodulesOf, submodulesWithWork } from "./nested.ts";
import type { Changes, Checkout } from "./record.ts";
import { undoSetup } from "./set-up.ts";
import { addAll, statusOf, withIndexCopy } from "./snapshot.ts";

export interface Saved {
  changes: Changes | undefined;
  /** Submodules with work that no commit of this repository can hold. */
  unsaved: string[];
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
  const { commit, unsaved } = existsSync(checkout.path)
    ? await commitWorktree(shared.inside(checkout), checkout, { tip, folder, message })
    : { commit: tip ?? base, unsaved: [] };
  if (commit === base) return { changes: undefined, unsaved };

  await shared.run(["update-ref", ref, commit]);
  const patch = join(folder, "changes.patch");
  await writeFile(patch, "", { mode: 0o600 });
  await shared.writePatch(base, commit, patch);
  return { changes: { branch, patch, files: await shared.changedFiles(base, commit) }, unsaved };
}

async function commitWorktree(
  git: Git,
  checkout: Checkout,
  { tip, folder, message }: { tip: string | undefined; folder: string; message: string },
): Promise<{ commit: string; unsaved: string[] }> {
  const base = checkout.base as string;
  const [head, status, original] = await Promise.all([git.resolve("HEAD"), statusOf(git), submodulesOf(git, base)]);
  if (status.paths.length === 0 && head === base && (tip ?? base) === base && !checkout.setUp) {
    return { commit: base, unsaved: await submodulesWithWork(checkout.path, original, original) };
  }

  const staged = await withIndexCopy(git, async (copy) => {
    await flatten(copy, status.repositories, folder);
    await addAll(copy);
    // The agent may have staged a repository of its own as if it were a submodule.
    const added = [...(await submodulesOf(copy, await copy.run(["write-tree"]))).keys()].filter(
      (path) => !original.has(path),
    );
    await flatten(copy, added, folder);
    if (added.length > 0) await addAll(copy);
    await undoSetup(copy, checkout, folder);
    return copy.run(["write-tree"]);
  });
  const unsaved = await submodulesWithWork(checkout.path, await submodulesOf(git, staged), original);

  // The agent may have left its branch. Both lines of commits stay reachable.
  const parents = (
    await git.run(["merge-base", "--independent", ...[head, tip, base].filter((commit) => commit !== undefined)])
  ).split("\n");
  const [only] = parents;
  const isCommitted = parents.length === 1 && (await git.resolve(`${only}^{tree}`)) === staged;
  return { commit: isCommitted ? (only as string) : await git.commit(staged, parents, message), unsaved };
}
