// The files that `worktreeSetup.install` made are kept in the slot, so they can be restored after a task changes them.

import { existsSync, lstatSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { slotPaths } from "../slot.ts";
import { byPath, readManifest, versionOf } from "./manifest.ts";
import { TrackedFiles } from "./mirror.ts";
import { type FilesToCopy, walk } from "./walk.ts";

/** Moves the untracked files that the command made or changed out of the worktree. The next refresh copies them back. */
export function saveInstalledFiles(input: { slot: string; root: string; tracked: string[] }): void {
  const { installed, manifest, python, venv } = slotPaths(input.slot);
  const [copied, tracked] = [byPath(readManifest(manifest).copies), new TrackedFiles(input.tracked)];
  const deleted = new Set(copied.keys());
  mkdirSync(`${installed}/files`, { recursive: true });
  walk(input.root, (path, entry) => {
    const [file, saved] = [`${input.root}/${path}`, `${installed}/files/${path}`];
    deleted.delete(path);
    if (tracked.hasFile(path)) return false;
    if (entry.isDirectory()) {
      if (!copied.has(path) && !tracked.hasFolder(path)) mkdirSync(saved, { recursive: true });
    } else if ((entry.isFile() || entry.isSymbolicLink()) && copied.get(path)?.[2] !== versionOf(lstatSync(file))) {
      mkdirSync(dirname(saved), { recursive: true });
      renameSync(file, saved);
    }
    return true;
  });
  if (existsSync(python)) renameSync(python, `${installed}/python`);
  if (existsSync(venv)) renameSync(venv, `${installed}/venv`);
  writeFileSync(`${installed}/deleted.json`, JSON.stringify([...deleted]));
}

/** Adds the saved files to the listing, where they override the files that come from the checkout. */
export function addInstalledFiles(wanted: FilesToCopy, slot: string): void {
  const { installed } = slotPaths(slot);
  if (!existsSync(`${installed}/deleted.json`)) return;
  for (const path of JSON.parse(readFileSync(`${installed}/deleted.json`, "utf8"))) wanted.delete(path);
  walk(`${installed}/files`, (path) => {
    const source = `${installed}/files/${path}`;
    return !!wanted.set(path, { source, stats: lstatSync(source) });
  });
}
