import { type Dirent, existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { packageFile } from "../../package-files.ts";
import { messageOf, SubagentError } from "../../shared/errors.ts";
import { type ConfigLocation, configDirectories, SHARED_FOLDER } from "../settings.ts";
import type { RoleKind } from "./file.ts";

export const BUNDLED = packageFile("lib/config/roles/bundled");
const MOST_LEVELS = 4;
const NO_AGENTS_INSIDE = /^(\..*|node_modules|skills)$/;
const NEVER_AN_AGENT = /^SKILL\.md$|\.chain\.md$/;
const DOCUMENT = /^(README|AGENTS|CLAUDE|CHANGELOG|CONTRIBUTING|LICENSE)\b|^[Rr]eadme\.md$/;

interface RoleFolder {
  path: string;
  kind: RoleKind;
  /** The folder belongs to Claude Code or opencode, so its agents were not written for Pi. */
  isBorrowed?: boolean;
  /** The folder also holds files that are not agents. */
  isMixed?: boolean;
}

interface FoundFile {
  path: string;
  /** The path within its folder, without `.md`. */
  route: string;
  /** The file may be a note or a manual, so it counts as an agent only if it has a description. */
  isDoubtful: boolean;
}

/** The folders to search for roles, lowest precedence first. An untrusted project's folders are left out. */
export function roleFolders(place: ConfigLocation): RoleFolder[] {
  const home = homedir();
  const projects = place.trusted ? directoriesFromRoot(place.cwd) : [];
  const opencode = (path: string): string[] => [join(path, "agent"), join(path, "agents")];
  const borrowed = [
    ...opencode(join(process.env.XDG_CONFIG_HOME || join(home, ".config"), "opencode")),
    join(process.env.CLAUDE_CONFIG_DIR || join(home, ".claude"), "agents"),
    ...projects.flatMap((project) => [...opencode(join(project, ".opencode")), join(project, ".claude", "agents")]),
  ];
  const agentsOf = (base: string, own: string): RoleFolder[] => [
    { path: join(base, ".agents"), kind: "agent", isMixed: true },
    { path: join(base, ".agents", "agents"), kind: "agent" },
    { path: join(own, "agents"), kind: "agent" },
  ];
  return [
    { path: BUNDLED, kind: "role" },
    ...borrowed.map((path): RoleFolder => ({ path, kind: "agent", isBorrowed: true })),
    ...agentsOf(home, place.agentDir),
    ...projects.flatMap((project) => agentsOf(project, join(project, ".pi"))),
    ...configDirectories(place).map((own): RoleFolder => ({ path: join(own, SHARED_FOLDER, "roles"), kind: "role" })),
  ];
}

/** The role folders that are read only if the project is trusted. */
export function projectFolders(place: ConfigLocation): RoleFolder[] {
  const global = roleFolders({ ...place, trusted: false }).map(({ path }) => path);
  return roleFolders({ ...place, trusted: true }).filter(({ path }) => !global.includes(path));
}

/** Lists a folder's role files. Files in sub-folders come first, since a later file of the same name wins. */
export function filesIn({ path: root, kind, isBorrowed, isMixed }: RoleFolder): FoundFile[] {
  const seen = new Set<string>();
  const walk = (steps: string[]): FoundFile[] => {
    const directory = join(root, ...steps);
    const entries = entriesOf(directory, isBorrowed || isMixed || steps.length > 0);
    if (entries.length === 0) return [];
    const real = realpathSync(directory);
    if (seen.has(real)) return [];
    seen.add(real);
    const nested: FoundFile[] = [];
    const own: FoundFile[] = [];
    for (const entry of entries) {
      const { name } = entry;
      const path = join(directory, name);
      const target = entry.isSymbolicLink() ? existsSync(path) && statSync(path) : entry;
      if (!target) continue;
      if (target.isDirectory()) {
        if (kind === "agent" && steps.length < MOST_LEVELS && !NO_AGENTS_INSIDE.test(name))
          nested.push(...walk([...steps, name]));
      } else if (name.endsWith(".md") && !(kind === "agent" && NEVER_AN_AGENT.test(name))) {
        const isDoubtful = kind === "agent" && (isMixed || isBorrowed || steps.length > 0 || DOCUMENT.test(name));
        own.push({ path, route: [...steps, name.slice(0, -".md".length)].join("/"), isDoubtful });
      }
    }
    return [...nested, ...own];
  };
  return walk([]);
}

function entriesOf(directory: string, mayFail: boolean): Dirent[] {
  try {
    return existsSync(directory) ? readdirSync(directory, { withFileTypes: true }) : [];
  } catch (error) {
    if (mayFail || (error as NodeJS.ErrnoException).code === "ENOTDIR") return [];
    throw new SubagentError("CONFIG_ERROR", `${directory} cannot be read: ${messageOf(error)}.`);
  }
}

/** The directories from the repository's root down to `cwd`, or just `cwd` outside a repository. */
function directoriesFromRoot(cwd: string): string[] {
  const directories = [cwd];
  for (let top = cwd; !existsSync(join(top, ".git")); directories.unshift(top)) {
    if (top === dirname(top)) return [cwd];
    top = dirname(top);
  }
  return directories;
}
