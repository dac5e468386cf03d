// The files that `worktreeSetup.install` made are kept in the slot, so they can be restored after a task changes them.

import { existsSync, lstatSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { slotPaths } from "../slot.ts";
import { TrackedFiles } from "./copy/mirror.ts";
import { byPath, isUnchangedCopy, readManifest } from "./manifest.ts";
import { type FilesToCopy, filesBelow, walk } from "./walk.ts";

interface InstalledFiles {
  slot: string;
  root: string;
  tracked: string[];
}

export function saveInstalledFiles(input: InstalledFiles): void {
  const { installed, python, venv } = slotPaths(input.slot);
  saveNewFiles(input, installed);
  if (existsSync(python)) renameSync(python, `${installed}/python`);
  if (existsSync(venv)) renameSync(venv, `${installed}/venv`);
}

/** Moves the untracked files that a command made or changed to a folder. The next refresh copies them back. */
export function saveNewFiles(input: InstalledFiles, folder: string): void {
  const { manifest } = slotPaths(input.slot);
  const copied = byPath(readManifest(manifest).copies);
  const tracked = new TrackedFiles(input.tracked);
  const deleted = new Set(copied.keys());
  mkdirSync(`${folder}/files`, { recursive: true });
  walk(input.root, (path, entry) => {
    const file = `${input.root}/${path}`;
    const saved = `${folder}/files/${path}`;
    deleted.delete(path);
    if (tracked.hasFile(path)) return false;
    if (entry.isDirectory()) {
      const isNew = !copied.has(path) && !tracked.hasFolder(path);
      if (isNew) mkdirSync(saved, { recursive: true });
      return true;
    }
    const canBeCopied = entry.isFile() || entry.isSymbolicLink();
    if (canBeCopied && !isUnchangedCopy(copied.get(path), lstatSync(file))) {
      mkdirSync(dirname(saved), { recursive: true });
      renameSync(file, saved);
    }
    return false;
  });
  writeFileSync(`${folder}/deleted.json`, JSON.stringify([...deleted]));
}

/** Adds the saved files to the listing, where they override the files that come from the checkout. */
export function addSavedFiles(wanted: FilesToCopy, folder: string): void {
  if (!existsSync(`${folder}/deleted.json`)) return;
  for (const path of JSON.parse(readFileSync(`${folder}/deleted.json`, "utf8"))) wanted.delete(path);
  for (const [path, file] of filesBelow(`${folder}/files`)) wanted.set(path, file);
}
