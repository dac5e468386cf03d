// Ignored files that an agent's commands made would be deleted with its worktree, so they are copied to the run's
// folder.

import {
  constants,
  copyFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  type Stats,
  statSync,
  utimesSync,
} from "node:fs";
import { dirname, join, posix } from "node:path";
import type { Checkout } from "../../domain/checkout.ts";
import { otherWorktreesIn } from "../../shared/worktree-paths.ts";
import { isCache, isDependencyDirectory } from "../file-kinds.ts";
import { foldersOf } from "../preflight.ts";
import { Redirects } from "../redirects.ts";
import { slotPaths } from "../slot.ts";
import { redirectText } from "./copy.ts";
import { byPath, type Copy, readManifest, versionOf } from "./manifest.ts";
import { removePath, statsOf, walk } from "./walk.ts";

/** A directory with one of these is a repository, a virtual environment or a cache, whatever its name. */
const NOT_OUTPUT = ["pyvenv.cfg", "CACHEDIR.TAG", ".git"];

interface KeepRequest extends Pick<Checkout, "slot" | "commandTimes"> {
  root: string;
  /** What git ignores in the worktree. A directory stands for all that is in it. */
  ignored: string[];
  /** The files that are already saved as part of the run's changes. */
  saved: string[];
  destination: string;
  limit: { bytes: number; files: number };
}

interface Candidate {
  path: string;
  size: number;
  /** The file was copied from the user's checkout, and has changed since. */
  wasCopied: boolean;
}

/** Replaces the destination with the files that fit the limit: new before changed copies, small before large. */
export function keepIgnoredFiles(request: KeepRequest): { kept: string[]; lost: string[] } {
  const { root, destination, limit } = request;
  const [kept, lost]: [string[], string[]] = [[], []];
  const candidates = findCandidates(request).sort(
    (a, b) => Number(a.wasCopied) - Number(b.wasCopied) || a.size - b.size,
  );
  let bytes = 0;
  removePath(destination);
  for (const { path, size } of candidates) {
    const fits = kept.length < limit.files && bytes + size <= limit.bytes;
    (fits ? kept : lost).push(path);
    if (!fits) continue;
    bytes += size;
    mkdirSync(dirname(join(destination, path)), { recursive: true, mode: 0o700 });
    copyFileSync(join(root, path), join(destination, path), constants.COPYFILE_FICLONE);
  }
  return { kept: kept.sort(), lost };
}

/**
 * Copies the kept files back, for a run that continues in a new worktree. They were built from other sources, so they get
 * a time from before the worktree's were checked out. They may also name the worktree that they were made in.
 */
export function restoreIgnoredFiles({
  directory,
  root,
  slot,
}: {
  directory: string;
  root: string;
  slot: string;
}): void {
  if (!statsOf(directory)) return;
  const { mtime } = statSync(slotPaths(slot).owner);
  cpSync(directory, root, { recursive: true, mode: constants.COPYFILE_FICLONE });
  walk(directory, (path, entry) => {
    if (!entry.isFile()) return true;
    const file = join(root, path);
    const earlier = new Set(otherWorktreesIn(readFileSync(file, "utf8"), root));
    redirectText(file, statSync(file), new Redirects([...earlier].map((from) => ({ from, to: root }))));
    utimesSync(file, mtime, mtime);
    return false;
  });
}

/** Whether a folder holds dependencies. `target` (Maven's reports) and a nested `vendor` count as output instead. */
function holdsPackages(path: string): boolean {
  const name = posix.basename(path);
  return name === "vendor" ? path === name : name !== "target" && isDependencyDirectory(name);
}

function findCandidates({ root, slot, ignored, saved, commandTimes = [] }: KeepRequest): Candidate[] {
  const isSaved = new Set(saved);
  const found: Candidate[] = [];
  let copies: Map<string, Copy> | undefined;
  const isDuringCommand = (time: number): boolean => commandTimes.some(([start, end]) => time >= start && time <= end);
  // A file that the agent made is kept even if the verify command then edits it. Some file systems have no birth time.
  const isFromOurCommand = ({ birthtimeMs, ctimeMs }: Stats, wasCopied: boolean): boolean =>
    isDuringCommand(ctimeMs) && (wasCopied || !birthtimeMs || isDuringCommand(birthtimeMs));
  const visit = (path: string): void => {
    const name = posix.basename(path);
    const stats = isCache(name) || isSaved.has(path) ? undefined : statsOf(`${root}/${path}`);
    if (stats?.isDirectory() && !holdsPackages(path)) {
      const names = readdirSync(`${root}/${path}`);
      if (!names.some((inner) => NOT_OUTPUT.includes(inner))) for (const inner of names) visit(`${path}/${inner}`);
    }
    if (!stats?.isFile()) return;
    copies ??= byPath(slot ? readManifest(slotPaths(slot).manifest).copies : []);
    const copy = copies.get(path);
    if (copy?.[2] !== versionOf(stats) && !isFromOurCommand(stats, !!copy))
      found.push({ path, size: stats.size, wasCopied: !!copy });
  };
  for (const path of ignored) if (!foldersOf(path).some(holdsPackages)) visit(path);
  return found;
}
