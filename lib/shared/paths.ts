import { readlinkSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path";

/** Whether the path is that directory, or anything below it. */
export function isInside(directory: string, path: string): boolean {
  return path === directory || path.startsWith(directory.endsWith(sep) ? directory : directory + sep);
}

export function expandHome(path: string): string {
  return path.replace(/^~(?=\/|$)/, homedir);
}

/** Resolves symbolic links, even if the file does not exist yet. */
export function realPath(path: string, linksLeft = 40): string {
  try {
    return realpathSync.native(path);
  } catch {
    if (dirname(path) === path) return path;
    const inRealFolder = join(realPath(dirname(path), linksLeft), basename(path));
    // Writing to a link whose target is missing creates that target.
    const target = linksLeft > 0 && linkTarget(inRealFolder);
    return target ? realPath(resolve(dirname(inRealFolder), target), linksLeft - 1) : inRealFolder;
  }
}

/** Returns the path relative to the directory, or undefined if it is outside. */
export function relativeInside(directory: string, path: string): string | undefined {
  const rest = relative(directory, path);
  return rest.split(sep)[0] === ".." || isAbsolute(rest) ? undefined : rest;
}

function linkTarget(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch {
    return undefined;
  }
}
