// A project may depend on a folder beside it, as in `path = "../prices"`. The worktree gets a copy at the same relative
// path, so that a subagent cannot change the user's.

import { existsSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import type { Redirect } from "../../../domain/changes/worktree.ts";
import { adminDirectoryAt } from "../../../git/layout.ts";
import { isInside, realPath } from "../../../shared/paths.ts";
import { mayNameCheckout } from "../../file-kinds.ts";
import { Redirects } from "../../redirects.ts";
import { removePath, statsOf } from "../walk.ts";
import { link } from "./copy.ts";
import { mirrorFolder } from "./mirror.ts";
import { selectContents } from "./select.ts";

const MANIFESTS = ["Cargo.toml", "package.json", "go.mod", "go.work", "pyproject.toml", "composer.json"];
/** A relative path after Cargo's or Python's `path =`, npm's `file:`, Go's `=>` or `use`, or Composer's `url`. */
const DEPENDENCY =
  /(?:\bpath\s*=\s*["']|"(?:file:|link:|portal:)|(?:=>|\buse|^)[ \t]+|":\s*"(?=\.\.))(\.\.\/[^\s"']*)/gm;

/** Finds the folders beside the checkout that its manifests depend on, directly or through each other. */
export function findSiblings(source: string, root: string, tracked: string[], privateFolders: string[]): Redirect[] {
  const siblings = new Set<string>();
  const visited = new Set<string>();
  const follow = (manifest: string, folder: string): void => {
    if (!statsOf(manifest)?.isFile()) return;
    for (const [, path = ""] of readFileSync(manifest, "utf8").matchAll(DEPENDENCY)) {
      const target = resolve(folder, path);
      const isBeside = isInside(dirname(source), target) && !isInside(source, target) && !isInside(target, source);
      const manifests = isBeside && isFolder(target) ? MANIFESTS.map((name) => join(target, name)) : [];
      if (visited.has(target) || !manifests.some(existsSync)) continue;
      visited.add(target);
      siblings.add(projectOf(target, dirname(source)));
      for (const inner of manifests) follow(inner, target);
    }
  };
  for (const path of tracked)
    if (MANIFESTS.includes(basename(path))) follow(join(root, path), join(source, dirname(path)));
  return [...siblings]
    .filter((folder) => ![...siblings].some((other) => other !== folder && isInside(other, folder)))
    .filter((folder) => !privateFolders.some((other) => isInside(folder, other) || isInside(other, folder)))
    .map((from) => ({ from, to: join(dirname(root), relative(dirname(source), from)) }));
}

/** Removes what earlier tasks left beside the worktree. A sibling's way back to the project then leads to the worktree. */
export function clearAround(root: string, source: string, siblings: Redirect[]): void {
  const folder = dirname(root);
  const kept = [root, adminDirectoryAt(root), ...siblings.map(({ to }) => to)];
  for (const path of readdirSync(folder).map((name) => join(folder, name)))
    if (!statsOf(path)?.isDirectory() || !kept.some((other) => isInside(path, other))) removePath(path);
  const alias = join(folder, basename(source));
  if (siblings.length > 0 && !statsOf(alias)) link(root, alias);
}

/** Makes each sibling's copy equal to the user's. An edit to a copy is not saved, so no test may depend on one. */
export function copySiblings(root: string, list: Redirect[]): string[] {
  const redirects = new Redirects(list);
  const siblings = list.filter(({ from, to }) => from !== to && isInside(dirname(root), to) && !isInside(root, to));
  return siblings.flatMap(({ from, to }) => {
    const { files, warnings } = selectContents(from, { copy: ["!.git", "!target"] });
    if (!statsOf(to)?.isDirectory()) removePath(to);
    mkdirSync(to, { recursive: true });
    const holdsPaths = (path: string): boolean => path.includes("node_modules/") && mayNameCheckout(path, from);
    const manifest = join(dirname(dirname(root)), `${encodeURIComponent(relative(dirname(root), to))}.copies.json`);
    // With its old time, a file that is copied over a task's edit would not be built again.
    return [...warnings, ...mirrorFolder(files, { root: to, redirects, holdsPaths, isTouched: true }, manifest)];
  });
}

/** The outermost folder below `limit` that holds this package and a manifest, since a package may inherit from its workspace. */
function projectOf(target: string, limit: string): string {
  let project = target;
  for (let folder = target; folder !== limit; folder = dirname(folder))
    if (MANIFESTS.some((name) => existsSync(join(folder, name)))) project = folder;
  return project;
}

function isFolder(path: string): boolean {
  return existsSync(path) && !!statsOf(realPath(path))?.isDirectory();
}
