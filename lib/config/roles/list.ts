import { clip } from "../../shared/text/wording.ts";
import type { ConfigLocation } from "../settings.ts";
import { roleFiles, tryRole } from "./find.ts";
import { filesIn, projectFolders } from "./folders.ts";

/** A role as the user is shown it. */
export interface ListedRole {
  name: string;
  path: string;
  description?: string;
  getsConversation?: boolean;
  /** Why the role cannot run, if it cannot. */
  problem?: string;
}

const SKIPPED = "Skipped, since this project is not trusted. Trust it in Pi, or add --approve.";

/** Every role by name, and then the project's roles that are skipped. */
export function listRoles(place: ConfigLocation): ListedRole[] {
  const roles = [...roleFiles(place)].map(([name, file]): ListedRole => {
    const { path } = file;
    const role = tryRole(file);
    if (role instanceof Error) return { name, path, problem: role.reason.replace(`${path}: `, "Invalid: ") };
    const problem = role.offBy && `Turned off by "${role.offBy}".`;
    return { name, path, description: role.description, getsConversation: role.context === "fork", problem };
  });
  return [...roles.sort((a, b) => a.name.localeCompare(b.name)), ...skippedRoles(place)];
}

/** The role files of an untrusted project. They are not opened, so each goes by its file's name. */
export function skippedRoles(place: ConfigLocation): ListedRole[] {
  if (place.trusted) return [];
  const files = projectFolders(place).flatMap((folder) => (folder.isMixed ? [] : filesIn(folder)));
  return files.map(({ route, path }) => ({ name: route, path, problem: SKIPPED }));
}

export function rolesText(roles: ListedRole[]): string {
  const linesOf = ({ name, path, description, getsConversation, problem }: ListedRole): string => {
    const about = problem ?? clip(description ?? "No description.");
    return `${name}${getsConversation ? " (gets the conversation)" : ""}: ${about}\n  ${path}`;
  };
  return roles.map(linesOf).join("\n");
}
