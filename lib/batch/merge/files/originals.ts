import { existsSync } from "node:fs";
import { isApply } from "../../../domain/changes/log-entry.ts";
import type { Originals } from "../../../git/checkout/prepare-replacement.ts";
import { copyPath } from "../../../git/checkout/replace.ts";
import { foldersOf } from "../../../git/file-names.ts";
import type { ApplyLog } from "../../../store/applies/apply-log.ts";

/**
 * The user's files as applies found them. `undone` has the IDs of the log's entries that are being undone. An undo out of
 * order may go back to what any earlier apply replaced.
 */
export async function originalsIn(log: ApplyLog, undone: Set<string>): Promise<Originals> {
  const files = new Map<string, string>();
  const folders = new Map<string, number>();
  const usersFolders = new Set<string>();
  // A folder that one apply made was there for the next, but is not the user's.
  const madeByApply = new Set<string>();
  for (const { id, change } of (await log.entries()).filter(isApply)) {
    if (change.kind !== "files" || !existsSync(log.copiesOf(id))) continue;
    for (const [at, { path, before }] of change.files.entries()) {
      const copy = copyPath(log.copiesOf(id), "before", at, path);
      if (before.digest) files.set(`${before.mode} ${before.object} ${path}`, copy);
    }
    const existed = new Map(change.folders);
    for (const [folder, mode] of undone.has(id) ? existed : []) {
      folders.set(folder, mode);
      if (!madeByApply.has(folder)) usersFolders.add(folder);
    }
    for (const folder of change.files.flatMap(({ path }) => foldersOf(path)))
      if (!existed.has(folder)) madeByApply.add(folder);
  }
  return { folders, usersFolders, fileOf: (path, { mode, object }) => files.get(`${mode} ${object} ${path}`) };
}
