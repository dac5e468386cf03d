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
  const [head, original] = await Promise.all([git.resolve("HEAD"), submodulesOf(git, base)]);
  const staged = await withIndexCopy(git, async (copy) => {
    // One pass over the files is the usual case. Git refuses it if the agent made a repository with no commit.
    await addAll(copy).catch(async () => {
      await flatten(copy, (await statusOf(copy)).repositories, folder);
      await addAll(copy);
    });
    // Any other repository of the agent's now looks like a new submodule.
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
