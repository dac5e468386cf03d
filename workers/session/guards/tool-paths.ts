import { access } from "node:fs/promises";
import { resolve } from "node:path";
import { ignore } from "../../../lib/shared/errors.ts";
import type { Sdk } from "../../../lib/shared/pi/sdk.ts";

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
    const definition = create?.(cwd, { operations });
    // The call always fails: in `note`, or sooner if the file is missing.
    await definition?.execute("", args, undefined, undefined, undefined as never).catch(ignore);
  }
  return found ?? resolve(cwd, path);
}
