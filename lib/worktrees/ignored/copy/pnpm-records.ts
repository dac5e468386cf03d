// Reads from pnpm's records where it has installed copies of local packages.

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import * as v from "valibot";
import { parse } from "yaml";

export const PNPM_RECORD = "node_modules/.modules.yaml";

const Folders = v.optional(v.record(v.string(), v.array(v.string())), {});
const PnpmRecord = v.object({
  /** By the source's folder. It may list only the members of a workspace. */
  injectedDeps: Folders,
  /** By the package's key in the lockfile, if the layout is flat. */
  hoistedLocations: Folders,
  virtualStoreDir: v.optional(v.string(), ".pnpm"),
});

/** Before pnpm 9, the name is a field, and not the start of the key. */
const LockedPackages = v.record(
  v.string(),
  v.object({ name: v.optional(v.string()), resolution: v.object({ directory: v.string() }) }),
);

/** Paths are relative to the project, or absolute. */
export interface LocalPackage {
  source: string;
  copies: string[];
}

/** `record` is the project's `PNPM_RECORD`. */
export function localPackagesIn(record: string): LocalPackage[] {
  if (!existsSync(record)) return [];
  const modules = dirname(record);
  const text = readFileSync(record, "utf8");
  const locked = lockedFoldersIn(modules);
  // The file can be large, and most projects have no such packages.
  if (locked.length === 0 && !/injectedDeps"?:(?! *\{\})/.test(text)) return [];
  const { success, output } = v.safeParse(PnpmRecord, parse(text));
  if (!success) return [];

  const store = resolve(modules, output.virtualStoreDir);
  const stored = existsSync(store) ? readdirSync(store) : [];
  const packages = Object.entries(output.injectedDeps).map(([source, copies]) => ({ source, copies }));
  for (const [key, { name = key.replace(/@file:.*/, ""), resolution }] of locked) {
    const isolated = stored
      .filter((folder) => isFolderOf(key, folder))
      .map((folder) => join(store, folder, "node_modules", name));
    const hoisted = Object.entries(output.hoistedLocations)
      .filter(([other]) => other === key || other.startsWith(`${key}(`))
      .flatMap(([, folders]) => folders);
    packages.push({ source: resolution.directory, copies: [...isolated, ...hoisted] });
  }
  return packages;
}

/** The lockfile's entries for packages that come from a folder. Parsing a whole lockfile can take seconds. */
function lockedFoldersIn(modules: string): [string, v.InferOutput<typeof LockedPackages>[string]][] {
  const lockfile = [join(modules, ".pnpm/lock.yaml"), join(modules, "../pnpm-lock.yaml")].find(existsSync);
  const entries = lockfile ? readFileSync(lockfile, "utf8").split(/\r?\n\r?\n/) : [];
  return entries
    .filter((entry) => entry.includes("type: directory"))
    .flatMap((entry) => {
      // The entry may hold conflict markers, which pnpm reports itself.
      const { success, output } = v.safeParse(LockedPackages, parse(entry, { logLevel: "silent" }));
      return success ? Object.entries(output) : [];
    });
}

/** pnpm names the folder after the key and the package's peers. It cuts a long name short, and adds a hash. */
function isFolderOf(key: string, folder: string): boolean {
  const name = key.replace(/\(.*/, "").replace(/[\\/:*?"<>|#]/g, "+");
  const beforeHash = /^(.+)_[a-z\d]{26,32}$/.exec(folder)?.[1];
  return folder === name || folder.startsWith(`${name}_`) || (!!beforeHash && name.startsWith(beforeHash));
}
