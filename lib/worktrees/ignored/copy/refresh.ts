// Gives a worktree the user's ignored files, and the slot's install and build on top of them. It runs in the file helper.
// select.ts lists the files that are wanted, and mirror.ts copies those that the manifest does not show to be current.

import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Redirect } from "../../../domain/changes/worktree.ts";
import { realPath } from "../../../shared/paths.ts";
import { mayNameCheckout } from "../../file-kinds.ts";
import { Redirects } from "../../redirects.ts";
import { slotPaths } from "../../slot.ts";
import { addBuild, builtScratch, isNewerThan, restoreSourceTimes } from "../built.ts";
import { addSavedFiles } from "../installed.ts";
import { findIntactDirectories, readManifest, writeManifest } from "../manifest.ts";
import { type FilesToCopy, statsOf } from "../walk.ts";
import type { Copier } from "./copy.ts";
import { linkInjectedPackages } from "./injected.ts";
import { mirror, mirrorFolder, TrackedFiles } from "./mirror.ts";
import { findExternalVenv, type ShellVariables, shadowLinkedPrograms } from "./outside.ts";
import { PNPM_RECORD } from "./pnpm-records.ts";
import { type Rules, Selection, selectContents } from "./select.ts";
import { clearAround, copySiblings, findSiblings } from "./siblings.ts";

interface Refresh {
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
  /** Identifies the build to start from, if the slot has it. */
  buildKey: string | undefined;
}

export interface Refreshed {
  /** The redirects that were passed in, plus new ones for dependencies outside the checkout. */
  redirects: Redirect[];
  warnings: string[];
  hasBuild: boolean;
  /** Whether the times of tracked files were set, which git's index does not know yet. */
  hasSetTimes: boolean;
}

/** Brings a worktree's untracked files to the state that a new task starts from. */
export function refreshFiles(refresh: Refresh): Refreshed {
  const { root, source, setup, shell } = refresh;
  const paths = slotPaths(refresh.slot);
  const selection = new Selection(source, setup, refresh.privateDirectories);
  const manifest = readManifest(paths.manifest);
  // A build's files replace the checkout's, so no later refresh may take their directories for intact.
  const rules = refresh.buildKey ? undefined : selection.rules;
  // The manifest knows nothing of an install command's files, or of directories in which no file was selected.
  const copiesEverything = !setup.install && !setup.command && setup.copyIgnored !== false;
  const isComparable = rules !== undefined && manifest.rules === rules && copiesEverything;
  const intact = findIntactDirectories(manifest, isComparable ? refresh.ignored : [], { source, root });
  for (const path of refresh.ignored) if (!intact.has(path)) selection.add(path);
  addSavedFiles(selection.files, paths.installed);
  const build = addBuild(selection.files, refresh.slot, refresh.buildKey);

  const siblings = findSiblings(source, root, refresh.tracked, refresh.privateDirectories);
  const known = [...refresh.redirects, ...siblings, ...linkedDependencies(selection, root)];
  const venv = venvToCopy(refresh, new Redirects(known));
  const list = [...known, ...(venv?.redirects ?? [])];
  const redirects = new Redirects(list);

  const fromInstall: Copier = { root, redirects, holdsPaths: (path) => mayNameCheckout(path, source) };
  // Build tools compare times. Output that the user has built since must not look newer than this worktree's sources.
  const fromCheckout: Copier = { ...fromInstall, latestMs: statSync(paths.owner).mtimeMs, isFromCheckout: true };
  const fromBuild: Copier = { root, redirects, holdsPaths: () => false };
  const copierOf = (file: string): Copier => {
    if (file.startsWith(paths.built)) return fromBuild;
    if (file.startsWith(paths.installed)) return fromInstall;
    return build && isNewerThan(build, statsOf(file)) ? { ...fromCheckout, isTouched: true } : fromCheckout;
  };
  const { copies, warnings } = mirror({
    root,
    wanted: selection.files,
    known: selection.files.size > 0 ? manifest.copies : [],
    kept: new TrackedFiles([...refresh.tracked, ...intact.keys()]),
    copierOf,
  });
  const unchanged = [...intact.values()].flat();
  if (copies.length > 0 || unchanged.length !== manifest.copies.length)
    writeManifest(paths.manifest, { rules, copies: [...unchanged, ...copies] });

  // The rest of the slot, around the worktree.
  if (venv) warnings.push(...mirrorFolder(venv.files, { ...fromInstall, root: paths.venv }));
  shadowLinkedPrograms(shell, redirects, paths.bin);
  mirrorFolder(builtScratch(refresh.slot), { ...fromBuild, root: paths.scratch });
  clearAround(root, source, siblings);
  warnings.push(...copySiblings(root, list));
  linkInjectedPackages(root, join(root, PNPM_RECORD));
  const hasSetTimes = build ? restoreSourceTimes(root, build) : false;
  return { redirects: list, warnings: [...selection.warnings, ...warnings], hasBuild: !!build, hasSetTimes };
}

/** Redirects from the dependencies that the checkout only links to, to their copies. */
function linkedDependencies({ linked, files }: Selection, root: string): Redirect[] {
  return [...linked].filter(([, path]) => files.has(path)).map(([from, path]) => ({ from, to: join(root, path) }));
}

/** The user's virtual environment, if it lies outside the checkout, needs a copy, and can be copied whole. */
function venvToCopy(
  { slot, setup, shell }: Refresh,
  known: Redirects,
): { files: FilesToCopy; redirects: Redirect[] } | undefined {
  const venv = setup.copyIgnored === false ? undefined : findExternalVenv(shell, known, setup);
  if (venv === undefined) return undefined;
  const paths = slotPaths(slot);
  const installed = join(paths.installed, "venv");
  const { files, warnings } = selectContents(existsSync(installed) ? installed : venv);
  if (warnings.length > 0) return undefined;
  return { files, redirects: [venv, realPath(venv)].map((from) => ({ from, to: paths.venv })) };
}
