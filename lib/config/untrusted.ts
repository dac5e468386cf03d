import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import { settingsFiles } from "./load-settings.ts";
import { filesIn, projectFolders } from "./roles/folders.ts";
import { type ConfigLocation, OWN_FILE } from "./settings.ts";

/** Warns that an untrusted project's files are skipped, so that a restriction in them is not dropped silently. */
export function untrustedWarnings({ agentDir, cwd, trusted }: ConfigLocation): string[] {
  if (trusted) return [];
  const skipped = [
    ...settingsFiles({ agentDir, cwd, trusted: true }).flatMap(({ path, isProject }) => (isProject ? [path] : [])),
    ...["settings.json", "extensions"].map((name) => join(cwd, ".pi", name)),
    ...projectFolders({ agentDir, cwd, trusted })
      .filter((folder) => !folder.isMixed || filesIn(folder).some(({ route }) => !route.startsWith("agents/")))
      .map(({ path }) => path),
  ].filter((path) => existsSync(path));
  if (skipped.length === 0) return [];
  const names = skipped.map((path) => relative(cwd, path)).join(", ");
  const verb = skipped.length > 1 ? "are" : "is";
  const exception = names.includes(OWN_FILE) ? ", except for limits that are tighter than yours" : "";
  return [`This project is not trusted, so ${names} ${verb} skipped${exception}. Start with --approve to trust it.`];
}
