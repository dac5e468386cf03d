// Groups manifests and lockfiles into projects, each of which one command installs. It runs in the file helper.

import { createHash } from "node:crypto";
import { existsSync, globSync, readFileSync, statSync } from "node:fs";
import { join, posix } from "node:path";
import { isLockfile } from "../file-kinds.ts";
import { dependencyPart, ECOSYSTEMS, type Ecosystem } from "./ecosystems.ts";

/** A package manager may write its lockfile just after the packages. */
const INSTALL_LAG_MS = 250;
const INSTALL_SCRIPT = /"hasInstallScript"|requiresBuild|"(pre|post)?install"\s*:/;
const PIP_FILE =
  /(^|\/)(requirements[^/]*\.txt|requirements\/[^/]+\.txt|pyproject\.toml|pylock[^/]*\.toml|Pipfile\.lock)$/;

export interface Project {
  id: string;
  /** "pip" has no usual install command. "other" is for tools such as Cargo, which fetch packages as they build. */
  kind: Ecosystem["name"] | "pip" | "other";
  /** From the top of the repository, which is ".". */
  directory: string;
  files: string[];
  /** Equal for two versions of the project that need the same packages. */
  fingerprint: string;
  /** "outdated" means that a lockfile has been written since the last install. */
  installation: "present" | "outdated" | "absent";
  hasInstallScripts: boolean;
}

type Owner = Pick<Project, "kind" | "directory">;

export function isDependencyFile(path: string): boolean {
  const name = posix.basename(path);
  const isKnown = isLockfile(path) || ECOSYSTEMS.some(({ manifest }) => manifest.test(name));
  return isKnown && !/(^|\/)(node_modules|site-packages|vendor)\//.test(path);
}

/** `paths` are dependency files. One that does not exist still names the project that it would belong to. */
export function findProjects({ root, paths }: { root: string; paths: string[] }): Project[] {
  const owned = [...new Set(paths)].map((path) => ({ path, ...ownerOf(root, path) }));
  return [...Map.groupBy(owned, ({ kind, directory }) => `${kind}:${directory}`)].map(([id, group]) => {
    const { kind, directory } = group[0] as Owner;
    const ecosystem = ECOSYSTEMS.find(({ name }) => name === kind);
    // Git may ignore the lockfile.
    const lockfiles = (ecosystem?.lockfiles ?? []).map((name) => posix.join(directory, name));
    const candidates = new Set([...group.map(({ path }) => path), ...lockfiles]);
    const files = [...candidates].filter((path) => isFile(join(root, path))).sort();
    const hash = createHash("sha256");
    let hasInstallScripts = false;
    for (const path of files) {
      const text = readFileSync(join(root, path), "utf8");
      hash.update(`${path}\0${dependencyPart(posix.basename(path), text)}\0`);
      hasInstallScripts ||= INSTALL_SCRIPT.test(text);
    }
    const installation = installationIn(join(root, directory), ecosystem);
    return { id, kind, directory, files, fingerprint: hash.digest("hex"), installation, hasInstallScripts };
  });
}

/** A workspace's member belongs to the nearest lockfile above it. */
function ownerOf(root: string, path: string): Owner {
  const name = posix.basename(path);
  const candidates = ECOSYSTEMS.filter(({ manifest, lockfiles }) => manifest.test(name) || lockfiles.includes(name));
  const directories = directoriesAbove(path);
  const has = (directory: string, file: string): boolean => existsSync(join(root, directory, file));
  for (const directory of directories) {
    const ecosystem = candidates.find(({ lockfiles }) => lockfiles.some((file) => has(directory, file)));
    if (ecosystem) return { kind: ecosystem.name, directory };
  }
  const own = posix.dirname(path);
  if (PIP_FILE.test(path)) return { kind: "pip", directory: own };
  const kind = candidates[0]?.name ?? "other";
  const installed = directories.find((directory) => kind === "javascript" && has(directory, "node_modules"));
  return { kind, directory: installed ?? own };
}

function directoriesAbove(path: string): string[] {
  const directory = posix.dirname(path);
  return directory === "." ? [directory] : [directory, ...directoriesAbove(directory)];
}

function installationIn(directory: string, ecosystem: Ecosystem | undefined): Project["installation"] {
  if (!ecosystem?.records.length) return "present";
  const timesOf = (patterns: string[]): number[] =>
    globSync(patterns, { cwd: directory }).map(
      (path) => statSync(join(directory, path), { throwIfNoEntry: false })?.mtimeMs ?? 0,
    );
  const installed = timesOf(ecosystem.records);
  if (installed.length === 0) return existsSync(join(directory, "node_modules")) ? "present" : "absent";
  return Math.max(...timesOf(ecosystem.lockfiles)) > Math.max(...installed) + INSTALL_LAG_MS ? "outdated" : "present";
}

/** A subagent may have put a pipe or a device in a manifest's place. */
function isFile(path: string): boolean {
  return existsSync(path) && statSync(path).isFile();
}
