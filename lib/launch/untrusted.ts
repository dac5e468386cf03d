import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import { filesIn, projectFolders } from "./role-folders.ts";
import { type Place, settingsFiles } from "./settings.ts";

/** A budget or a restriction in those files would otherwise vanish in silence. They are looked for, and never opened. */
export function untrustedWarnings({ agentDir, cwd, trusted }: Place): string[] {
  if (trusted) return [];
  const skipped = [
    ...settingsFiles({ agentDir, cwd, trusted: true }).flatMap(({ path, isProject }) => (isProject ? [path] : [])),
    ...["settings.json", "extensions"].map((name) => join(cwd, ".pi", name)),
    ...projectFolders({ agentDir, cwd, trusted })
      .filter((folder) => !folder.isMixed || filesIn(folder).some(({ route }) => !route.startsWith("agents/")))
      .map(({ path }) => path),
  ].filter((path) => existsSync(path));
  const names = skipped.map((path) => relative(cwd, path)).join(", ");
  return names
    ? [
        `This project is not trusted, so ${names} ${skipped.length > 1 ? "are" : "is"} skipped. Start with --approve to trust it.`,
      ]
    : [];
}
