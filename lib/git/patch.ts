// Writes patches, and reads them back. Reading starts no git command, because a report reads thousands.

import { createReadStream } from "node:fs";
import { dirname } from "node:path";
import { setImmediate } from "node:timers/promises";
import type { Changes } from "../domain/changes/worktree.ts";
import type { Git } from "./git.ts";

export interface FileStat {
  path: string;
  added: number;
  removed: number;
  /** Whether all that the file had is gone, with nothing but comments in its place. */
  isEmptied: boolean;
  /** For such a file, the other file to which most of its lines were added, as by a rename. */
  movedTo?: string;
}

export type Patch = Pick<Changes, "patch" | "files">;

/** A line of a hunk. Its text is the start of its bytes, as Latin-1. */
export interface PatchLine {
  path: string;
  kind: "added" | "removed" | "kept";
  text: string;
  /** Its number in the old file, or for an added line that of the next one there. It is 0 if that file was empty. */
  oldLine: number;
}

interface PatchRequest {
  from: string;
  to: string;
  file: string;
  /** By default, all that differ. */
  paths?: string[];
  /** If false, the patch only names the binary files. */
  hasBinaries?: boolean;
}

const FORMAT = ["--patch", "--full-index", "--unified=3", "--no-renames", "--no-ext-diff", "--no-textconv"];
const KINDS: Record<string, PatchLine["kind"]> = { "+": "added", "-": "removed", " ": "kept" };
const LINE_LIMIT = 1000;
const LINES_COMPARED = 40;
const COMMENT_OR_BLANK = /^[ \t\r]*(\/\/|#|\/?\*|--|$)/;

/** Git writes the file itself, so that no byte of it passes through a string. */
export async function writePatch(git: Git, request: PatchRequest): Promise<void> {
  const { from, to, file, paths = [], hasBinaries = true } = request;
  const flags = [...FORMAT, ...(hasBinaries ? ["--binary"] : []), "--ignore-submodules=none", `--output=${file}`];
  const pathspecs = paths.map((path) => `:(literal)${path}`);
  await git.writingTo(dirname(file)).run(["diff-tree", "-r", ...flags, from, to, "--", ...pathspecs]);
}

/** A patch that is missing, as on another machine, counts no lines. `onLine` sees each line once. */
export async function patchStats(patch: Patch, onLine?: (line: PatchLine) => void): Promise<FileStat[]> {
  const counts = new Map(patch.files.map((path) => [path, { added: 0, removed: 0, kept: 0 }]));
  const withNewCode = new Set<string>();
  const firstRemoved = new Map<string, string[]>(patch.files.map((path) => [path, []]));
  await readPatch(patch, (line) => {
    const { path, kind, text } = line;
    const count = counts.get(path);
    const removed = firstRemoved.get(path);
    if (count) count[kind]++;
    if (kind === "added" && !COMMENT_OR_BLANK.test(text)) withNewCode.add(path);
    if (kind === "removed" && removed && removed.length < LINES_COMPARED && /\w/.test(text)) removed.push(text);
    onLine?.(line);
  });
  const stats = [...counts].map(([path, { added, removed, kept }]) => ({
    path,
    added,
    removed,
    isEmptied: removed > 0 && kept === 0 && !withNewCode.has(path),
  }));
  const emptied = stats.filter(({ isEmptied }) => isEmptied);
  const moves = await movesIn(patch, new Map(emptied.map(({ path }) => [path, firstRemoved.get(path) ?? []])));
  return stats.map((stat) => (moves.has(stat.path) ? { ...stat, movedTo: moves.get(stat.path) } : stat));
}

export function linesChanged(files: FileStat[]): number {
  return files.reduce((sum, { added, removed }) => sum + added + removed, 0);
}

/** Given some lines of each emptied file, finds the file that gained most of them. */
async function movesIn(patch: Patch, samples: Map<string, string[]>): Promise<Map<string, string>> {
  const moves = new Map<string, string>();
  if (samples.size === 0) return moves;
  const receivers = new Map([...samples.values()].flat().map((text) => [text, new Set<string>()]));
  await readPatch(patch, ({ path, kind, text }) => {
    if (kind === "added") receivers.get(text)?.add(path);
  });
  for (const [path, lines] of samples) {
    const receiver = receiverOf(lines.flatMap((text) => receivers.get(text) ?? []));
    if (receiver) moves.set(path, receiver);
    await setImmediate();
  }
  return moves;
}

/** Given the files that gained each line, finds one that gained most. The rarest lines say the most, so they go first. */
function receiverOf(gainers: Set<string>[]): string | undefined {
  const rarer = gainers.toSorted((a, b) => a.size - b.size).slice(0, Math.ceil(gainers.length / 2));
  for (const candidates of rarer)
    for (const path of candidates)
      if (gainers.filter((paths) => paths.has(path)).length > gainers.length / 2) return path;
  return undefined;
}

/** Reads a piece at a time, so that a patch of any size leaves the thread free. */
async function readPatch({ patch, files }: Patch, onLine: (line: PatchLine) => void): Promise<void> {
  const paths = files.values();
  let header = "";
  let path: string | undefined;
  let isInHunk = false;
  let oldLine = 0;
  const read = (line: string): void => {
    const kind = KINDS[line.charAt(0)];
    if (line.startsWith("diff --git ")) {
      // The sections are in the order of `files`. A file that changes its type has two, with the same first line.
      if (line !== header) path = paths.next().value;
      header = line;
      isInHunk = false;
    } else if (line.startsWith("@@ ")) {
      isInHunk = true;
      oldLine = Number.parseInt(line.slice("@@ -".length), 10);
    } else if (isInHunk && kind && path) {
      onLine({ path, kind, text: line.slice(1, LINE_LIMIT), oldLine });
      if (kind !== "added") oldLine++;
    }
  };
  let unfinished = "";
  try {
    for await (const piece of createReadStream(patch, "latin1")) {
      const lines = (unfinished + piece).split("\n");
      unfinished = (lines.pop() as string).slice(0, LINE_LIMIT);
      for (const line of lines) read(line);
    }
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
  }
}
