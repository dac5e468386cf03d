import { mkdirSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import type { Redirect } from "../../shapes/checkout.ts";
import type { WorktreeSetup } from "../../shapes/options.ts";
import { mayNameCheckout } from "../file-kinds.ts";
import { Redirects } from "../redirects.ts";
import { slotPaths } from "../slot.ts";
import type { Copier } from "./copy.ts";
import { addInstalledFiles } from "./installed.ts";
import { mirror, TrackedFiles } from "./mirror.ts";
import { findExternalVenv, type ShellVariables, shadowLinkedPrograms } from "./outside.ts";
import { Selection } from "./select.ts";
import { realPath, removePath } from "./walk.ts";

export interface Refresh {
  slot: string;
  /** The worktree. */
  root: string;
  tracked: string[];
  /** The checkout whose files are copied, and what git ignores there. */
  source: string;
  ignored: string[];
  setup: WorktreeSetup;
  /** Never copied, even if they lie in the checkout. */
  privateDirectories: string[];
  redirects: Redirect[];
  shell: ShellVariables;
}

export interface Refreshed {
  /** Those that were given, and those for dependencies outside the checkout. */
  redirects: Redirect[];
  warnings: string[];
}

/** Brings a worktree's untracked files to the state that a new task starts from. */
export function refreshFiles(refresh: Refresh): Refreshed {
  const { root, source, setup, shell } = refresh;
  const paths = slotPaths(refresh.slot);
  const selection = new Selection(source, setup, refresh.privateDirectories);
  for (const path of refresh.ignored) selection.add(path);
  addInstalledFiles(selection.files, refresh.slot);
  const known = [
    ...refresh.redirects,
    ...[...selection.linked].map(([from, path]) => ({ from, to: join(root, path) })),
  ];

  const venv = setup.copyIgnored === false ? undefined : findExternalVenv(shell, new Redirects(known));
  const venvFiles = venv === undefined ? undefined : selectVenv(venv);
  const isVenvCopied = venv !== undefined && venvFiles?.warnings.length === 0;
  const list = [...known, ...(isVenvCopied ? [venv, realPath(venv)].map((from) => ({ from, to: paths.venv })) : [])];
  const redirects = new Redirects(list).renaming(root, paths.tree);

  // Build tools compare times. Output that the user has built since must not look newer than this worktree's sources.
  const latestMs = statSync(paths.owner).mtimeMs;
  const fromInstall: Copier = { root, redirects, holdsPaths: (path) => mayNameCheckout(path, source) };
  const fromCheckout: Copier = { ...fromInstall, latestMs };
  const warnings = mirror(selection.files, (file) => (file.startsWith(paths.installed) ? fromInstall : fromCheckout), {
    root,
    manifestFile: paths.manifest,
    tracked: new TrackedFiles(refresh.tracked),
  });
  if (isVenvCopied) {
    mkdirSync(paths.venv, { recursive: true });
    const destination = { root: paths.venv, manifestFile: `${paths.venv}.json`, tracked: new TrackedFiles([]) };
    warnings.push(...mirror(venvFiles.files, () => ({ ...fromInstall, root: paths.venv }), destination));
  }
  shadowLinkedPrograms(shell, redirects, paths.bin);
  removePath(paths.scratch);
  return { redirects: list, warnings: [...selection.warnings, ...warnings] };
}

function selectVenv(venv: string): Selection {
  const selection = new Selection(realPath(venv), {}, []);
  for (const name of readdirSync(venv)) selection.add(name);
  return selection;
}
