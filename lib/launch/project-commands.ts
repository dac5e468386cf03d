// Pi asks about trust only where it finds files of its own, so ours may name commands that nobody has agreed to.

import { join, relative, sep } from "node:path";
import type { Sdk } from "../../protocol/pi.ts";
import { clip } from "../text/wording.ts";
import { projectFolders } from "./role-folders.ts";
import { roleFiles, tryRole } from "./roles.ts";
import { loadSettings, OWN_FILE, type Place } from "./settings.ts";

/** Throws if the settings are broken. */
export function unapprovedCommands(place: Place, sdk: Sdk): string[] {
  const { agentDir, cwd, trusted } = place;
  if (!trusted || sdk.hasTrustRequiringProjectResources(cwd)) return [];
  const named = commandsOf(place);
  if (named.length === 0 || new sdk.ProjectTrustStore(agentDir).get(cwd) !== null) return [];
  return named.map(
    ({ path, key, command }) =>
      `${relative(cwd, path)} has subagents run ${JSON.stringify(clip(command))} ("${key}"), and Pi trusted this project without asking. Decide with /trust.`,
  );
}

function commandsOf(place: Place): { path: string; key: string; command: string }[] {
  const [global, own] = [loadSettings({ ...place, trusted: false }), loadSettings(place)];
  const path = join(place.cwd, ".pi", OWN_FILE);
  const folders = projectFolders(place);
  const ofRoles = [...roleFiles(place).values()]
    .filter((file) => folders.some((folder) => file.path.startsWith(folder.path + sep)))
    .map(tryRole)
    .flatMap((role) =>
      role instanceof Error ? [] : [{ path: role.path, key: "verify", command: role.settings.verify }],
    );
  return [
    { path, key: "verify", command: own.verify },
    { path, key: "worktreeSetup", command: own.worktreeSetup?.command },
    { path, key: "worktreeSetup", command: own.worktreeSetup?.install },
    ...ofRoles,
  ].flatMap(({ command, ...source }) =>
    command && command !== global.verify && command !== global.worktreeSetup?.command ? [{ ...source, command }] : [],
  );
}
