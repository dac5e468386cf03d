// Keeps the files that the worktree's set-up copied or changed out of the agent's changes.

import { readlink, rm } from "node:fs/promises";
import { dirname, isAbsolute, join, resolve } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { type Difference, type Git, MODES, nulSeparated } from "../../git/git.ts";
import { writePatch } from "../../git/patch.ts";
import { ignore } from "../../shared/errors.ts";
import { isInside } from "../../shared/paths.ts";
import { isDependencyDirectory } from "../file-kinds.ts";
import { runFileTask } from "../ignored/client.ts";
import { Redirects } from "../redirects.ts";

/**
 * Takes copied files, links to dependencies and what the set-up did out of this index, and leaves what the agent did on
 * top of them. `changes` is how the index differs from the run's base. Resolves to whether it changed the index.
 */
export async function undoSetup(git: Git, worktree: Worktree, folder: string, changes: Difference[]): Promise<boolean> {
  const added = changes.filter(({ before }) => before.mode === MODES.absent);
  const unwanted = [...(await unchangedCopies(worktree, added)), ...(await dependencyLinks(worktree, added))];
  if (unwanted.length > 0)
    await git.run(["update-index", "--force-remove", "-z", "--stdin"], { input: nulSeparated(unwanted) });
  const { setUp } = worktree;
  if (!setUp || setUp.before === setUp.after) return unwanted.length > 0;
  const edited = new Set(await git.changedFiles(setUp.after, await git.writeTree()));
  const restored: string[] = [];
  for (const { path, before } of await git.differences(setUp.before, setUp.after)) {
    if (!edited.has(path)) {
      restored.push(`${before.mode} ${before.object}\t${path}`);
      continue;
    }
    // If the set-up and the agent changed the same lines, the file stays as the agent left it.
    const patch = join(folder, "set-up.patch");
    await writePatch(git, { from: setUp.after, to: setUp.before, file: patch, paths: [path] });
    await git.run(["apply", "--cached", "--whitespace=nowarn", patch]).catch(ignore);
    await rm(patch);
  }
  await git.run(["update-index", "-z", "--index-info"], { input: nulSeparated(restored) });
  return true;
}

/** Finds unchanged copies of ignored files, which git sees as new if the agent has edited a `.gitignore`. */
async function unchangedCopies({ slot, path: root }: Worktree, added: Difference[]): Promise<string[]> {
  if (!slot || added.length === 0) return [];
  return runFileTask("findUnchangedCopies", { slot, root, paths: added.map(({ path }) => path) });
}

/**
 * Finds new links to dependencies. `node_modules/` does not ignore a link, and applying one would replace the user's
 * directory.
 */
async function dependencyLinks({ path: root, redirects = [] }: Worktree, added: Difference[]): Promise<string[]> {
  const found: string[] = [];
  for (const { path } of added.filter(({ after }) => after.mode === MODES.link)) {
    const written = await readlink(join(root, path)).catch(() => "");
    const target = resolve(dirname(join(root, path)), written);
    const isPortable = !isAbsolute(written) && isInside(root, target);
    const leadsToItself = new Redirects(redirects).path(target) === join(root, path);
    const isDependency = [...path.split("/"), ...written.split(/[\\/]/).slice(-1)].some(isDependencyDirectory);
    if (!isPortable && (leadsToItself || isDependency)) found.push(path);
  }
  return found;
}
