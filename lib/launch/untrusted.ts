import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import { type Place, SHARED_FOLDER, settingsFiles } from "./settings.ts";

/** A budget or a restriction in those files would otherwise vanish in silence. They are looked for, and never opened. */
export function untrustedWarnings({ agentDir, cwd, trusted }: Place): string[] {
  if (trusted) return [];
  const skipped = [
    ...settingsFiles({ agentDir, cwd, trusted: true }).flatMap(({ path, isProject }) => (isProject ? [path] : [])),
    ...["settings.json", "extensions", "agents", join(SHARED_FOLDER, "roles")].map((name) => join(cwd, ".pi", name)),
  ].filter((path) => existsSync(path));
  const names = skipped.map((path) => relative(cwd, path)).join(", ");
  return names
    ? [
        `This project is not trusted, so ${names} ${skipped.length > 1 ? "are" : "is"} skipped. Start with --approve to trust it.`,
      ]
    : [];
}
