// A slot's folder for Python packages that would otherwise be installed outside the worktree: `user` takes what pip
// installs without a virtual environment (see sitecustomize.py), and `poetry` holds Poetry's environments.

import { createHash } from "node:crypto";
import { existsSync, lstatSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { parse as parseToml } from "smol-toml";
import type { Redirect } from "../../domain/changes/worktree.ts";
import { expandHome, realPath } from "../../shared/paths.ts";
import { mayNameCheckout } from "../file-kinds.ts";
import { mirror, TrackedFiles } from "../ignored/copy/mirror.ts";
import { readManifest, writeManifest } from "../ignored/manifest.ts";
import { type FilesToCopy, walk } from "../ignored/walk.ts";
import { Redirects } from "../redirects.ts";
import { slotPaths } from "../slot.ts";

interface PythonRefresh {
  slot: string;
  root: string;
  source: string;
  /** The directories of the projects whose Poetry environments are copied. */
  directories: string[];
  redirects: Redirect[];
  env: NodeJS.ProcessEnv;
}

/** What the slot's folder should have. */
interface Contents {
  wanted: FilesToCopy;
  /** From each of the user's environments to its copy. */
  moved: Redirect[];
  /** The tables of Poetry's `envs.toml`, which say what `poetry env use` chose for each project. */
  chosenVersions: string[];
}

/** Resets the folder to what the install command left, or else to copies of the user's Poetry environments. */
export function refreshPython(refresh: PythonRefresh): void {
  const { slot, source, redirects } = refresh;
  const { python, installed } = slotPaths(slot);
  const saved = join(installed, "python");
  const contents: Contents = { wanted: new Map(), moved: [], chosenVersions: [] };
  if (existsSync(saved)) addContents(contents.wanted, saved, "");
  else for (const directory of refresh.directories) addPoetryEnvironments(contents, directory, refresh);

  const { wanted, moved, chosenVersions } = contents;
  mkdirSync(python, { recursive: true });
  const copier = {
    root: python,
    redirects: new Redirects([...redirects, ...moved]),
    holdsPaths: (path: string) => mayNameCheckout(path, source),
  };
  const known = readManifest(`${python}.json`).copies;
  const { copies } = mirror({ root: python, wanted, known, kept: new TrackedFiles([]), copierOf: () => copier });
  if (copies.length + known.length > 0) writeManifest(`${python}.json`, { copies });
  if (chosenVersions.length > 0) writeFileSync(join(python, "poetry/envs.toml"), chosenVersions.join("\n"));
}

/** Adds the user's environments for one project, under the names that Poetry will look for from the worktree. */
function addPoetryEnvironments(
  contents: Contents,
  directory: string,
  { slot, root, source, env }: PythonRefresh,
): void {
  const { wanted, moved, chosenVersions } = contents;
  const home = poetryHome(join(source, directory), env);
  const theirs = hashOf(join(source, directory));
  const ours = hashOf(join(root, directory));
  const names = existsSync(home) ? readdirSync(home).filter((name) => name.includes(`-${theirs}-py`)) : [];
  for (const name of names) {
    const from = join(home, name);
    const path = `poetry/${name.replace(theirs, ours)}`;
    wanted.set("poetry", { source: home, stats: lstatSync(realPath(home)) });
    wanted.set(path, { source: from, stats: lstatSync(realPath(from)) });
    addContents(wanted, from, `${path}/`);
    moved.push({ from, to: join(slotPaths(slot).python, path) });
  }
  if (!wanted.has("poetry")) return;
  const tables = textOf(join(home, "envs.toml")).split(/^(?=\[)/m);
  chosenVersions.push(...tables.filter((table) => table.includes(theirs)).map((table) => table.replace(theirs, ours)));
}

function addContents(wanted: FilesToCopy, directory: string, prefix: string): void {
  walk(directory, (path, entry) => {
    const source = join(directory, path);
    if (entry.isFile() || entry.isDirectory() || entry.isSymbolicLink())
      wanted.set(prefix + path, { source, stats: lstatSync(source) });
    return true;
  });
}

/** The part of an environment's name that Poetry makes from the project's path. */
function hashOf(project: string): string {
  const path = process.platform === "win32" ? realPath(project).toLowerCase() : realPath(project);
  return createHash("sha256").update(path).digest("base64url").slice(0, 8);
}

/** Where Poetry keeps the user's environments. Asking Poetry would take a second, and run the project's plugins. */
function poetryHome(project: string, env: NodeJS.ProcessEnv): string {
  const defaults = poetryFolders(env);
  const files = [join(project, "poetry.toml"), join(env.POETRY_CONFIG_DIR ?? defaults.config, "config.toml")];
  const settings = files.map(
    (file) => parseToml(textOf(file)) as { "cache-dir"?: string; virtualenvs?: { path?: string } },
  );
  const cache = env.POETRY_CACHE_DIR ?? settings.map((file) => file["cache-dir"]).find(Boolean) ?? defaults.cache;
  const path = env.POETRY_VIRTUALENVS_PATH ?? settings.map((file) => file.virtualenvs?.path).find(Boolean);
  return expandHome(path?.replace("{cache-dir}", cache) ?? join(cache, "virtualenvs"));
}

function poetryFolders(env: NodeJS.ProcessEnv): { cache: string; config: string } {
  const home = homedir();
  if (process.platform === "win32")
    return { cache: join(env.LOCALAPPDATA ?? home, "pypoetry/Cache"), config: join(env.APPDATA ?? home, "pypoetry") };
  if (process.platform === "darwin")
    return { cache: join(home, "Library/Caches/pypoetry"), config: join(home, "Library/Application Support/pypoetry") };
  return {
    cache: join(env.XDG_CACHE_HOME || join(home, ".cache"), "pypoetry"),
    config: join(env.XDG_CONFIG_HOME || join(home, ".config"), "pypoetry"),
  };
}

function textOf(file: string): string {
  return existsSync(file) ? readFileSync(file, "utf8") : "";
}
