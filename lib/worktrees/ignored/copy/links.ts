// A set-up command or an agent may link or copy the user's dependencies. Tests would then run the user's code.

import { lstatSync, readlinkSync, unlinkSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
import type { Redirect } from "../../../domain/changes/worktree.ts";
import { isInside, realPath } from "../../../shared/paths.ts";
import { isInstallRecord } from "../../file-kinds.ts";
import { Redirects } from "../../redirects.ts";
import { outdateBuild } from "../built.ts";
import { statsOf, walk } from "../walk.ts";
import { type Copier, copyEntry, link, redirectText } from "./copy.ts";
import { linkInjectedPackages } from "./injected.ts";
import { PNPM_RECORD } from "./pnpm-records.ts";
import { copySiblings } from "./siblings.ts";

/**
 * Redirects each link and path file in a worktree that leads to the user's files, and returns whether there were any.
 * It also brings up to date the copies and build output through which a test could run old code.
 */
export function redirectLinks(input: { slot: string; root: string; redirects: Redirect[] }): boolean {
  const { root } = input;
  const redirects = new Redirects(input.redirects);
  const copier: Copier = { root, redirects, holdsPaths: isInstallRecord };
  const links: string[] = [];
  const paths: string[] = [];
  let hasRewrittenRecords = false;
  walk(root, (path, entry) => {
    const file = `${root}/${path}`;
    paths.push(path);
    if (entry.isSymbolicLink()) links.push(join(file));
    if (entry.isFile() && isInstallRecord(path)) {
      const hadPaths = redirectText(file, lstatSync(file), redirects);
      hasRewrittenRecords ||= hadPaths;
    }
    return entry.name !== ".git";
  });

  copySiblings(root, input.redirects);
  for (const path of paths) if (path.endsWith(PNPM_RECORD)) linkInjectedPackages(root, join(root, path));
  outdateBuild(input, paths);

  const hadWrongLinks = replaceLinks(links, copier);
  return hasRewrittenRecords || hadWrongLinks;
}

/** Replaces each link that leads to the user's files with one to the worktree's, or a copy. Returns whether any did. */
function replaceLinks(links: string[], copier: Copier): boolean {
  const { root, redirects } = copier;
  const leadsBack = (file: string): boolean => redirects.path(realPath(file)) !== undefined;
  // A link that reaches the user's files only through another link is fixed when that other link is.
  const isDirect = (file: string): boolean => !isInside(root, resolve(dirname(file), readlinkSync(file)));
  const wrong = links.filter(leadsBack);
  for (const file of wrong.filter(isDirect)) {
    const target = realPath(file);
    const own = redirects.path(target) as string;
    unlinkSync(file);
    if (statsOf(own)) link(own, file);
    else copyAll(target, file, copier);
  }
  const left = wrong.find((file) => statsOf(file) && leadsBack(file));
  if (left) throw new Error(`${left} is a link to ${realPath(left)}. Remove it, or replace it with a copy.`);
  return wrong.length > 0;
}

function copyAll(source: string, destination: string, copier: Copier): void {
  const copy = (from: string, to: string): boolean => {
    const stats = lstatSync(from);
    const isCopied = stats.isFile() || stats.isDirectory() || stats.isSymbolicLink();
    // The checkout may hold the worktree itself.
    if (!isCopied || (stats.isDirectory() && isInside(from, copier.root))) return false;
    copyEntry(from, stats, relative(copier.root, to).replaceAll(sep, "/"), copier);
    return stats.isDirectory();
  };
  if (copy(source, destination)) walk(source, (path) => copy(join(source, path), join(destination, path)));
}
