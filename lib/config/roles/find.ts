import { statSync } from "node:fs";
import { basename, join } from "node:path";
import { messageOf, SubagentError } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { nearest } from "../../shared/input/suggest.ts";
import { readUserFile } from "../../shared/input/user-file.ts";
import { clip } from "../../shared/text/wording.ts";
import type { ConfigLocation } from "../settings.ts";
import { parseRole, type Role, type RoleKind, type RoleText } from "./file.ts";
import { BUNDLED, filesIn, roleFolders } from "./folders.ts";

interface RoleFile {
  path: string;
  isBorrowed: boolean;
  /** Every name that the role can be called by. The preferred name for display comes first. */
  names: string[];
  text: RoleText;
}

/** Parsed role files by path. A file is read again only when it has changed. */
const parsedFiles = new Map<string, { stamp: string; text: RoleText }>();

/** Each role that can be called, by the name to show for it. */
export function roleFiles(place: ConfigLocation): Map<string, RoleFile> {
  const files = byEveryName(place);
  const shownAs = (file: RoleFile): string => file.names.find((name) => files.get(name) === file) as string;
  return new Map([...files.values()].map((file) => [shownAs(file), file]));
}

export function findRole(name: string, place: ConfigLocation): Role {
  const file = byEveryName(place).get(name);
  if (!file) {
    const hint = place.trusted
      ? ""
      : " This project is not trusted, so its own roles are not read; --approve trusts it.";
    throw new SubagentError(
      "UNKNOWN_AGENT_TYPE",
      `There is no role "${clip(name)}". Nearest: ${nearest(name, roleFiles(place).keys())}.${hint}`,
    );
  }
  const role = tryRole(file);
  if (role instanceof Error) throw role;
  if (!role.offBy) return role;
  throw new SubagentError(
    "UNKNOWN_AGENT_TYPE",
    `The role "${clip(name)}" is turned off by "${role.offBy}" in ${role.path}. Choose another.`,
  );
}

/** Whether the user has a role of this name outside the project. */
export function hasOwnRole(name: string, place: ConfigLocation): boolean {
  const file = byEveryName({ ...place, trusted: false }).get(name);
  return !!file && !file.path.startsWith(BUNDLED);
}

/** Returns the error instead of throwing it, so that an invalid file fails only the runs that use its role. */
export function tryRole({ path, text }: RoleFile): Role | SubagentError {
  try {
    return text.check();
  } catch (error) {
    return invalid(`${path}: ${messageOf(error)}`, error);
  }
}

/** The text that tells the parent's model which roles it can use. */
export function describeRoles(place: ConfigLocation): string {
  const lines: string[] = [];
  const borrowed: string[] = [];
  for (const [name, file] of roleFiles(place)) {
    const role = tryRole(file);
    if (role instanceof Error || role.offBy || role.isUnlisted) continue;
    // Users may have hundreds of agents for other tools, and each description would cost tokens on every turn.
    const marked = role.context === "fork" ? `${name} (gets this conversation)` : name;
    if (file.isBorrowed) borrowed.push(marked);
    else lines.push(`- ${marked}${role.description ? `: ${clip(role.description)}` : ""}`);
  }
  const others = borrowed.length > 0 ? [`Also: ${borrowed.sort().join(", ")}`] : [];
  return ['Roles for the "role" argument of subagents_run:', ...lines.sort(), ...others].join("\n");
}

/** Indexes roles by every name. In a folder, a declared name beats another file's name. Aliases rank lowest. */
function byEveryName(place: ConfigLocation): Map<string, RoleFile> {
  const byPrimaryName = new Map<string, RoleFile>();
  const byAlias = new Map<string, RoleFile>();
  const filesByPath = new Map<string, RoleFile>();
  for (const folder of roleFolders(place)) {
    const declared = new Map<string, RoleFile>();
    for (const { path, route, isDoubtful } of filesIn(folder)) {
      const text = read(path, folder.kind);
      if (isDoubtful && !text.hasDescription) continue;
      const stem = basename(route);
      const { name = stem, aliases = [] } = folder.kind === "agent" ? text : {};
      // One folder may lie inside another.
      const file = filesByPath.get(path) ?? { path, isBorrowed: folder.isBorrowed ?? false, names: [], text };
      filesByPath.set(path, file);
      file.names.unshift(name, route, stem, ...aliases);
      for (const other of file.names) byAlias.set(other, file);
      byPrimaryName.set(route, file);
      // If two files declare the same name, the file whose file name matches it wins.
      if (declared.get(name)?.path !== join(folder.path, `${name}.md`)) declared.set(name, file);
    }
    for (const [name, file] of declared) byPrimaryName.set(name, file);
  }
  return new Map([...byAlias, ...byPrimaryName]);
}

function read(path: string, kind: RoleKind): RoleText {
  try {
    const { ino, size, ctimeNs } = statSync(path, { bigint: true });
    const stamp = [ino, size, ctimeNs].join(" ");
    const earlier = parsedFiles.get(path);
    if (earlier?.stamp === stamp) return earlier.text;
    const text = parseRole(readUserFile(path) ?? "", path, kind);
    parsedFiles.set(path, { stamp, text });
    return text;
  } catch (error) {
    const check = (): never => {
      throw error;
    };
    return { name: undefined, aliases: [], hasDescription: true, check };
  }
}
