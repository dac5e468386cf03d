import { readlinkSync, realpathSync } from "node:fs";
import { access } from "node:fs/promises";
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { ignore } from "../../lib/shared/errors.ts";
import type { Sdk } from "../../lib/shared/pi.ts";

/**
 * The file that one of Pi's tools would use for this path. Releases of Pi differ over `@`, `~` and Unicode spaces, and
 * export no resolver, so this runs Pi's own tool with file operations that only note the path.
 */
export async function resolveToolPath(sdk: Sdk, tool: string, path: string, cwd: string): Promise<string> {
  let found: string | undefined;
  const note = async (file: string): Promise<never> => {
    found = file;
    throw new Error("Only the path was wanted.");
  };
  const operations = { access: (file: string) => access(file), readFile: note, writeFile: note, mkdir: async () => {} };
  const args = { path, content: "", edits: [{ oldText: "old", newText: "new" }] };
  // `read` and `edit` try several spellings of a path. If none exists, the path means what it would to `write`.
  const own = { read: sdk.createReadToolDefinition, edit: sdk.createEditToolDefinition }[tool];
  for (const create of [own, sdk.createWriteToolDefinition]) {
    if (found) break;
    await create?.(cwd, { operations })
      .execute("", args, undefined, undefined, undefined as never)
      .catch(ignore);
  }
  return found ?? resolve(cwd, path);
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
