// Package managers fail without a cache that they can write, and a sandboxed command must not write to the user's.
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { realPath } from "../../shared/paths.ts";

export interface Cache {
  /** Where the user's cache is. */
  path: string;
  /** The environment variables that tell the package manager to use another folder. */
  variables: string[];
  /** The project's installed packages are in it or refer to it, so an empty one is worse than a read-only one. */
  holdsInstalled?: boolean;
  /** The variables are set even if the run uses the user's folder. */
  isAlwaysNamed?: boolean;
}

export function usersCaches(project: string[]): Cache[] {
  const { env, platform } = process;
  const at = (variable: string, usual: string): Cache => ({
    path: env[variable] || join(homedir(), usual),
    variables: [variable],
  });
  const common = platform === "darwin" ? "Library/Caches" : ".cache";
  const inCommon = (variable: string, name: string): Cache[] =>
    env[variable] || platform === "darwin" ? [at(variable, join(common, name))] : [];
  return [
    at("XDG_CACHE_HOME", ".cache"),
    ...[inCommon("PIP_CACHE_DIR", "pip"), inCommon("UV_CACHE_DIR", "uv"), inCommon("GOCACHE", "go-build")].flat(),
    at("npm_config_cache", ".npm"),
    at("BUN_INSTALL_CACHE_DIR", ".bun/install/cache"),
    { ...at("YARN_GLOBAL_FOLDER", ".yarn/berry"), holdsInstalled: true },
    { ...at("CARGO_HOME", ".cargo"), holdsInstalled: true },
    { ...at("GOMODCACHE", "go/pkg/mod"), holdsInstalled: true },
    at("GRADLE_USER_HOME", ".gradle"),
    { path: join(homedir(), ".m2"), variables: [] },
    ...project.flatMap(pnpmStore).slice(0, 1),
  ];
}

/** The variables that give each cache without an overlay an empty folder in `own`. */
export function cacheVariables(caches: Cache[], overlays: string[], own: string): Record<string, string> {
  const entries = caches.flatMap(({ path, variables, holdsInstalled, isAlwaysNamed }) => {
    const stays = overlays.includes(realPath(path)) || (holdsInstalled && existsSync(path));
    if (stays && !isAlwaysNamed) return [];
    return variables.map((variable) => [variable, stays ? path : join(own, variables[0]?.toLowerCase() ?? "")]);
  });
  return Object.fromEntries(entries);
}

/** pnpm cannot link across the sandbox's mounts, so left to itself it would make a new store inside the project. */
function pnpmStore(folder: string): Cache[] {
  if (!existsSync(join(folder, "pnpm-lock.yaml"))) return [];
  const state = join(folder, "node_modules/.modules.yaml");
  const used = existsSync(state) && /^\s*"?storeDir"?: "?(.*?)"?,?$/m.exec(readFileSync(state, "utf8"))?.[1];
  const path = used ? dirname(used) : join(homedir(), ".local/share/pnpm/store");
  const variables = ["pnpm_config_store_dir", "npm_config_store_dir"];
  return [{ path, variables, holdsInstalled: !!used, isAlwaysNamed: true }];
}
