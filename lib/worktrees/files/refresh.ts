import { existsSync, mkdirSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Redirect } from "../../domain/checkout.ts";
import { realPath } from "../../shared/paths.ts";
import { mayNameCheckout } from "../file-kinds.ts";
import { Redirects } from "../redirects.ts";
import { slotPaths } from "../slot.ts";
import type { Copier } from "./copy.ts";
import { addInstalledFiles } from "./installed.ts";
import { findIntactDirectories, readManifest, writeManifest } from "./manifest.ts";
import { mirror, TrackedFiles } from "./mirror.ts";
import { findExternalVenv, type ShellVariables, shadowLinkedPrograms } from "./outside.ts";
import { emptyDirectory } from "./remove.ts";
import { type Rules, Selection } from "./select.ts";
import type { FilesToCopy } from "./walk.ts";

export interface Refresh {
  slot: string;
  /** The worktree. */
  root: string;
  tracked: string[];
  /** The checkout whose files are copied, and what git ignores there. */
  source: string;
  ignored: string[];
  setup: Rules;
  /** Directories that are never copied, even if they are inside the checkout. */
  privateDirectories: string[];
  redirects: Redirect[];
  shell: ShellVariables;
}

export interface Refreshed {
  /** The redirects that were passed in, plus new ones for dependencies outside the checkout. */
  redirects: Redirect[];
  warnings: string[];
}

/** Brings a worktree's untracked files to the state that a new task starts from. */
export function refreshFiles(refresh: Refresh): Refreshed {
  const { root, source, setup, shell } = refresh;
  const paths = slotPaths(refresh.slot);
  const selection = new Selection(source, setup, refresh.privateDirectories);
  const manifest = readManifest(paths.manifest);
  const { rules } = selection;
  // The manifest knows nothing of an install command's files, or of directories in which no file was selected.
  const isComparable = manifest.rules === rules && !setup.install && !setup.command && setup.copyIgnored !== false;
  const intact = findIntactDirectories(manifest, isComparable ? refresh.ignored : [], [source, root]);
  for (const path of refresh.ignored) if (!intact.has(path)) selection.add(path);
  addInstalledFiles(selection.files, refresh.slot);
  const known = [
    ...refresh.redirects,
    ...[...selection.linked].flatMap(([from, path]) =>
      selection.files.has(path) ? { from, to: join(root, path) } : [],
    ),
  ];

  const venv = setup.copyIgnored === false ? undefined : findExternalVenv(shell, new Redirects(known), setup);
  const installedVenv = join(paths.installed, "venv");
  const venvFiles = venv === undefined ? undefined : selectVenv(existsSync(installedVenv) ? installedVenv : venv);
  const isVenvCopied = venv !== undefined && venvFiles?.warnings.length === 0;
  const list = [...known, ...(isVenvCopied ? [venv, realPath(venv)].map((from) => ({ from, to: paths.venv })) : [])];
  const redirects = new Redirects(list);

  const fromInstall: Copier = { root, redirects, holdsPaths: (path) => mayNameCheckout(path, source) };
  // Build tools compare times. Output that the user has built since must not look newer than this worktree's sources.
  const fromCheckout: Copier = { ...fromInstall, latestMs: statSync(paths.owner).mtimeMs };
  const { copies, warnings } = mirror({
    root,
    wanted: selection.files,
    known: selection.files.size > 0 ? manifest.copies : [],
    kept: new TrackedFiles([...refresh.tracked, ...intact.keys()]),
    copierOf: (file) => (file.startsWith(paths.installed) ? fromInstall : fromCheckout),
  });
  const unchanged = [...intact.values()].flat();
  if (copies.length > 0 || unchanged.length !== manifest.copies.length)
    writeManifest(paths.manifest, { rules, copies: [...unchanged, ...copies] });

  if (isVenvCopied) warnings.push(...copyVenv(venvFiles.files, { ...fromInstall, root: paths.venv }));
  shadowLinkedPrograms(shell, redirects, paths.bin);
  emptyDirectory(paths.scratch);
  return { redirects: list, warnings: [...selection.warnings, ...warnings] };
}

function copyVenv(wanted: FilesToCopy, copier: Copier): string[] {
  const { root } = copier;
  mkdirSync(root, { recursive: true });
  const known = readManifest(`${root}.json`).copies;
  const { copies, warnings } = mirror({ root, wanted, known, kept: new TrackedFiles([]), copierOf: () => copier });
  writeManifest(`${root}.json`, { copies });
  return warnings;
}

function selectVenv(venv: string): Selection {
  const selection = new Selection(realPath(venv), {}, []);
  for (const name of readdirSync(venv)) selection.add(name);
  return selection;
}
