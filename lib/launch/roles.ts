import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { messageOf, SubagentError } from "../../protocol/errors.ts";
import { invalid } from "../input/issues.ts";
import { nearest } from "../input/suggest.ts";
import { readUserFile } from "../input/user-file.ts";
import { packageFile } from "../package-files.ts";
import { clip } from "../text/wording.ts";
import { parseRole, type Role, type RoleKind } from "./role-file.ts";
import { homesOf, loadSettings, type Place, SHARED_FOLDER } from "./settings.ts";

export interface RoleFile {
  path: string;
  kind: RoleKind;
}

const BUNDLED = packageFile("lib/roles");

/** Files are read every time, and parsed again only when their text has changed. */
const parsed = new Map<string, { text: string; role: Role }>();

/** Each role's name and file. Nothing is read yet, so a broken file troubles only the runs that name it. */
export function roleFiles(place: Place): Map<string, RoleFile> {
  const homes = homesOf(place);
  const lowestFirst: [string, RoleKind][] = [
    [BUNDLED, "role"],
    ...homes.map((home): [string, RoleKind] => [join(home, "agents"), "agent"]),
    ...homes.map((home): [string, RoleKind] => [join(home, SHARED_FOLDER, "roles"), "role"]),
  ];
  return new Map(
    lowestFirst.flatMap(([directory, kind]) => markdownIn(directory).map(([name, path]) => [name, { path, kind }])),
  );
}

export function findRole(name: string, place: Place): Role {
  const files = roleFiles(place);
  const named = files.get(name);
  // Other tools call an agent by the name in its frontmatter, which also beats a bundled role.
  const declared =
    named && !named.path.startsWith(BUNDLED)
      ? undefined
      : [...files.values()].findLast((other) => other.kind === "agent" && tryRole(other)?.name === name);
  const file = declared ?? named;
  if (file) return readRole(file);
  const hint = place.trusted ? "" : " This project is not trusted, so its own roles are not read; --approve trusts it.";
  throw new SubagentError(
    "UNKNOWN_AGENT_TYPE",
    `There is no role "${clip(name)}". Nearest: ${nearest(name, files.keys())}.${hint}`,
  );
}

function readRole({ path, kind }: RoleFile): Role {
  try {
    const text = readUserFile(path) ?? "";
    const known = parsed.get(path);
    if (known?.text === text) return known.role;
    const role = parseRole(text, path, kind);
    parsed.set(path, { text, role });
    return role;
  } catch (error) {
    throw invalid(`${path}: ${messageOf(error)}`, error);
  }
}

/** The text that tells the parent's model which roles it can use. */
export function describeRoles(place: Place): string {
  const lines = [...roleFiles(place)].flatMap(([name, file]) => {
    const role = tryRole(file);
    return role ? [`- ${name}${role.description ? `: ${clip(role.description)}` : ""}`] : [];
  });
  return ['Roles for the "role" argument of subagents_run:', ...lines.sort()].join("\n");
}

/** Undefined if the settings are broken, which a launch will report. */
export function limitAt(place: Place): number | undefined {
  try {
    return loadSettings(place).concurrency;
  } catch {
    return undefined;
  }
}

function tryRole(file: RoleFile): Role | undefined {
  try {
    return readRole(file);
  } catch {
    return undefined;
  }
}

function markdownIn(directory: string): [name: string, path: string][] {
  try {
    return readdirSync(directory, { withFileTypes: true })
      .filter(
        (entry) =>
          entry.name.endsWith(".md") &&
          (entry.isFile() || (entry.isSymbolicLink() && existsSync(join(directory, entry.name)))),
      )
      .map(({ name }) => [name.slice(0, -".md".length), join(directory, name)]);
  } catch (error) {
    if (["ENOENT", "ENOTDIR"].includes((error as NodeJS.ErrnoException).code ?? "")) return [];
    throw new SubagentError("CONFIG_ERROR", `${directory} cannot be read: ${messageOf(error)}.`);
  }
}
