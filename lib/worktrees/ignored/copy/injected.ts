// pnpm installs a `file:` or injected package as hard links to its sources. Copying breaks those links, and so does an
// editor that replaces a file. Tests would then run the package's old code.

import { existsSync, linkSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { isInside, realPath } from "../../../shared/paths.ts";
import { removePath, statsOf } from "../walk.ts";
import { localPackagesIn } from "./pnpm-records.ts";

/** Links the installed files of a project's local packages to their sources. `record` is the project's `PNPM_RECORD`. */
export function linkInjectedPackages(root: string, record: string): void {
  const inProject = (path: string): string => realPath(resolve(dirname(dirname(record)), path));
  const isOwn = (path: string): boolean => isInside(realPath(dirname(root)), path) && existsSync(path);
  for (const { source, copies } of localPackagesIn(record)) {
    if (!isOwn(inProject(source))) continue;
    for (const copy of copies.map(inProject).filter(isOwn)) linkPackage(inProject(source), copy);
  }
}

/** A top-level entry that the copy lacks is left out if the package lists its `files`, since pnpm then chose by that list. */
function linkPackage(source: string, copy: string): void {
  linkEntries(source, copy, listsFiles(source) ? [] : readdirSync(source));
}

/** Makes the copy's entries, and those with the names in `more`, the same files as the source's. */
function linkEntries(source: string, copy: string, more: string[]): void {
  for (const name of new Set([...readdirSync(copy), ...more])) {
    if (name === "node_modules" || name === ".git") continue;
    const from = join(source, name);
    const to = join(copy, name);
    const stats = statsOf(from);
    const present = statsOf(to);
    if (stats?.ino === present?.ino) continue;
    if (!(stats?.isDirectory() && present?.isDirectory())) removePath(to);
    if (stats?.isFile()) linkSync(from, to);
    if (!stats?.isDirectory()) continue;
    mkdirSync(to, { recursive: true });
    linkEntries(from, to, readdirSync(from));
  }
}

function listsFiles(folder: string): boolean {
  const manifest = join(folder, "package.json");
  return existsSync(manifest) && /"files"\s*:\s*\[/.test(readFileSync(manifest, "utf8"));
}
