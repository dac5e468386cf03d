// Keeps the files that the worktree's set-up copied or changed out of the agent's changes.

import { readlink, rm } from "node:fs/promises";
import { dirname, isAbsolute, join, resolve } from "node:path";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { type Difference, FATAL_EXIT_CODE, type Git, MODES, nulSeparated } from "../../git/git.ts";
import { writePatch } from "../../git/patch.ts";
import { isInside } from "../../shared/paths.ts";
import { isDependencyDirectory } from "../file-kinds.ts";
import { runFileTask } from "../ignored/client.ts";
import { Redirects } from "../redirects.ts";

/**
 * Takes copied files, links to dependencies and the set-up's edits out of an index, and leaves what the agent did on top
 * of them. `staged` has the index's tree, and how that differs from the run's base. Resolves to the new tree.
 */
export async function withoutSetUp(
  index: Git,
  worktree: Worktree,
  staged: { tree: string; changes: Difference[] },
  scratchFolder: string,
): Promise<string> {
  const added = staged.changes.filter(({ before }) => before.mode === MODES.absent);
  const unwanted = [...(await unchangedCopies(worktree, added)), ...(await dependencyLinks(worktree, added))];
  await index.updateIndex("--force-remove", unwanted);
  const tree = unwanted.length > 0 ? await index.writeTree() : staged.tree;

  const { setUp } = worktree;
  if (!setUp || setUp.before === setUp.after) return tree;
  await revertEdits(index, tree, setUp, scratchFolder);
  return index.writeTree();
}

/** Reverts the set-up's edits in an index that holds `tree`. */
async function revertEdits(
  index: Git,
  tree: string,
  setUp: { before: string; after: string },
  scratchFolder: string,
): Promise<void> {
  const editedByAgent = new Set(await index.changedFiles(setUp.after, tree));
  const restored: string[] = [];
  for (const { path, before } of await index.differences(setUp.before, setUp.after)) {
    if (!editedByAgent.has(path)) {
      restored.push(`${before.mode} ${before.object}\t${path}`);
      continue;
    }
    const patch = join(scratchFolder, "set-up.patch");
    await writePatch(index, { from: setUp.after, to: setUp.before, file: patch, paths: [path] });
    // If the set-up and the agent changed the same lines, the file stays as the agent left it.
    await index.run(["apply", "--cached", "--whitespace=nowarn", patch], { allowUpTo: FATAL_EXIT_CODE });
    await rm(patch);
  }
  await index.run(["update-index", "-z", "--index-info"], { input: nulSeparated(restored) });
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
    // A link that cannot be read, as on a disk that has none, counts as portable and stays among the changes.
    const written = await readlink(join(root, path)).catch(() => "");
    const target = resolve(dirname(join(root, path)), written);
    const isPortable = !isAbsolute(written) && isInside(root, target);
    const leadsToItself = new Redirects(redirects).path(target) === join(root, path);
    const isDependency = [...path.split("/"), ...written.split(/[\\/]/).slice(-1)].some(isDependencyDirectory);
    if (!isPortable && (leadsToItself || isDependency)) found.push(path);
  }
  return found;
}
