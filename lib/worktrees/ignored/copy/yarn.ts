// Yarn's Plug'n'Play files reach the global cache by relative paths, which lead elsewhere from a worktree.

import { readFileSync, unlinkSync, writeFileSync } from "node:fs";
import { dirname, relative, resolve, sep } from "node:path";
import type { Redirects } from "../../redirects.ts";

const LOCATION = /("packageLocation": ")([^"]+)\/"/g;
/** A package with peer dependencies is `__virtual__/NAME/N/PATH`, which means PATH, N folders above `__virtual__`. */
const VIRTUAL = /^(.*)\/(__virtual__\/[^/]+)\/(\d+)\/(.*)$/;

export function isYarnMap(path: string): boolean {
  return /(^|\/)\.pnp\.(c?js|data\.json)$/.test(path);
}

/** Rewrites the package locations in the copy of such a file, so that they mean the same packages. */
export function relocatePackages(source: string, copy: string, redirects: Redirects): void {
  const move = (folder: string, location: string): string => {
    const target = resolve(dirname(source), folder, location);
    return relative(resolve(dirname(copy), folder), redirects.path(target) ?? target).replaceAll(sep, "/");
  };
  const relocate = (location: string): string => {
    const [, folder, name, depth, path] = VIRTUAL.exec(location) ?? [];
    if (folder === undefined) return location.startsWith("../") ? move(".", location) : location;
    const names = move(folder, "../".repeat(Number(depth)) + path).split("/");
    const below = names.filter((part) => part !== "..");
    return [folder, name, names.length - below.length, ...below].join("/");
  };
  const text = readFileSync(copy, "utf8").replace(LOCATION, (_, key, location) => `${key}${relocate(location)}/"`);
  unlinkSync(copy);
  writeFileSync(copy, text);
}
