// Pi asks the user about trust only in a project that has Pi's own files, and trusts any other without asking. Such a
// project is trusted but not approved: its settings and roles are read, but may not run a command or loosen a limit.

import { join, relative, sep } from "node:path";
import type { Parent } from "../domain/parent.ts";
import type { RunRequest } from "../domain/request.ts";
import { SubagentError } from "../shared/errors.ts";
import { clip } from "../shared/text/wording.ts";
import type { Role } from "./roles/file.ts";
import { hasOwnRole } from "./roles/find.ts";
import { projectFolders } from "./roles/folders.ts";
import { type ConfigLocation, OWN_FILE, type Settings } from "./settings.ts";

/** A run's role and settings. */
export interface Configuration {
  role: Role | undefined;
  settings: Settings;
}

export function isFromProject({ path }: Role, place: ConfigLocation): boolean {
  return projectFolders(place).some((folder) => path.startsWith(folder.path + sep));
}

/** Says what the project would do that needs approval, if anything. `users` is loaded without the project's files. */
export function whyApprovalIsNeeded(
  { role: name, worktree }: RunRequest,
  { role, settings }: Configuration,
  users: Configuration,
  place: ConfigLocation,
): string | undefined {
  const settingsFile = join(".pi", OWN_FILE);
  const roleFile = role && !users.role ? relative(place.cwd, role.path) : undefined;
  if (name && roleFile && hasOwnRole(name, place)) return `${roleFile} takes the place of your own role of that name.`;
  const runs = (file: string, key: string, command: string): string =>
    `${file} has subagents run ${JSON.stringify(clip(command))} ("${key}").`;
  if (settings.verify && settings.verify !== users.settings.verify)
    return runs((role?.settings.verify && roleFile) || settingsFile, "verify", settings.verify);
  if (!worktree && !role?.worktree) return undefined;
  for (const key of ["install", "command"] as const) {
    const command = settings.worktreeSetup?.[key];
    if (command && command !== users.settings.worktreeSetup?.[key])
      return runs(settingsFile, `worktreeSetup.${key}`, command);
  }
  return undefined;
}

/** Rejects unless the user agrees. */
export async function requireApproval(reason: string, { requestApproval }: Parent): Promise<void> {
  if (await requestApproval?.(reason)) return;
  throw new SubagentError(
    "CONFIG_ERROR",
    `${reason} The user has not approved this project. They can do so with /trust, or by starting Pi with --approve. With --no-approve, its files are skipped.`,
  );
}
