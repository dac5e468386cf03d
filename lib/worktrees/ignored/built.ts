// A slot keeps one build of a batch's starting files, made at its own path before any task ran there. Each task gets that
// output and the sources' times back, so it compiles only its own change and inherits nothing from another task.

import { existsSync, mkdirSync, readFileSync, renameSync, type Stats, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import {
  isCompiledSource,
  isCompilerOutput,
  isDependencyRecord,
  isHeader,
  isLogOrData,
  isMakefile,
} from "../file-kinds.ts";
import { slotPaths } from "../slot.ts";
import { addSavedFiles, saveNewFiles } from "./installed.ts";
import { type FilesToCopy, filesBelow, pathsBelow, removePath, statsOf } from "./walk.ts";

/** Setting a file's time loses its last digits. */
const TIME_PRECISION_MS = 0.01;

const Build = v.object({
  /** Identifies the batch and its starting files. */
  key: v.string(),
  startedAt: v.number(),
  /** The tracked files and their modification times. Empty if the build left nothing to reuse. */
  sources: v.array(v.tuple([v.string(), v.number()])),
  /** Whether the build recorded which headers each source includes. */
  tracksHeaders: v.boolean(),
});
type Build = v.InferOutput<typeof Build>;

interface Place {
  slot: string;
  root: string;
}

/** Moves the output of a build into the slot. The next refresh copies it back. */
export function saveBuild(
  input: Place & Pick<Build, "key" | "startedAt"> & { tracked: string[]; isFinished: boolean },
): void {
  const { slot, root, tracked, key, startedAt } = input;
  const { built, scratch } = slotPaths(slot);
  saveNewFiles(input, built);
  const outputs = [join(built, "files"), scratch].flatMap(pathsBelow);
  // If the output went somewhere else, it is not restored, and older sources would make a task's output look current.
  const isReusable = input.isFinished && outputs.some(isCompilerOutput);
  if (isReusable) renameSync(scratch, join(built, "scratch"));
  else removePath(built);
  const sources = (isReusable ? tracked : []).flatMap((path): Build["sources"] => {
    const stats = path.endsWith(".git") ? undefined : statsOf(join(root, path));
    return stats?.isFile() ? [[path, stats.mtimeMs]] : [];
  });
  const build: Build = { key, startedAt, sources, tracksHeaders: outputs.some(isDependencyRecord) };
  mkdirSync(built, { recursive: true });
  writeFileSync(join(built, "build.json"), JSON.stringify(build));
}

function readBuild(slot: string): Build | undefined {
  const file = join(slotPaths(slot).built, "build.json");
  return existsSync(file) ? v.parse(Build, JSON.parse(readFileSync(file, "utf8"))) : undefined;
}

/**
 * Adds the slot's build to the listing, and returns it. A build is removed instead if it has another key, or if the user
 * has since changed an ignored file that it may have read. Logs and data are left to the build tool: see `isNewerThan`.
 */
export function addBuild(wanted: FilesToCopy, slot: string, key: string | undefined): Build | undefined {
  const { built } = slotPaths(slot);
  const build = readBuild(slot);
  if (!build) return undefined;
  const output: FilesToCopy = new Map();
  addSavedFiles(output, built);
  const hasNewInput = [...wanted].some(
    ([path, { stats }]) => !output.has(path) && isNewerThan(build, stats) && !isLogOrData(path),
  );
  if (build.key !== key || hasNewInput) {
    removePath(built);
    return undefined;
  }
  addSavedFiles(wanted, built);
  return build;
}

/** The copy of such a file must get the present time, so that a rule which depends on it runs again. */
export function isNewerThan({ startedAt }: Build, stats: Stats | undefined): boolean {
  return !!stats?.isFile() && stats.ctimeMs > startedAt;
}

/** The output that the slot's build wrote to the scratch folder. */
export function builtScratch(slot: string): FilesToCopy {
  const folder = join(slotPaths(slot).built, "scratch");
  return existsSync(folder) ? filesBelow(folder) : new Map();
}

/** Gives the sources the times that they had in the build. They must have the same content. Returns whether any differed. */
export function restoreSourceTimes(root: string, { sources }: Build): boolean {
  const changed = sources.filter(([path, time]) => hasChanged(join(root, path), time));
  for (const [path, time] of changed) utimesSync(join(root, path), time / 1000, time / 1000);
  return changed.length > 0;
}

/**
 * Makes sure that the next build sees what a task changed. Make overlooks a removed source, a file moved over another,
 * new flags and a header that no rule names. CMake overlooks a new file that matches a glob.
 */
export function outdateBuild({ slot, root }: Place, paths: string[]): void {
  const build = readBuild(slot);
  if (!build) return;
  const sources = build.sources.map(([path]) => path);
  const changed = build.sources.filter(([path, time]) => hasChanged(join(root, path), time)).map(([path]) => path);
  const affectsAll = (path: string): boolean =>
    !statsOf(join(root, path)) || isMakefile(path) || (isHeader(path) && !build.tracksHeaders);
  if (changed.some(affectsAll)) {
    for (const path of sources) touch(join(root, path));
    return;
  }

  // A file that was moved over another keeps its own, older time.
  const isBackdated = (path: string): boolean => {
    const stats = statsOf(join(root, path));
    return !!stats && stats.ctimeMs - stats.mtimeMs > 1;
  };
  const known = new Set(sources);
  const hasNewSource = paths.some(
    (path) => !known.has(path) && isCompiledSource(path) && !path.includes("CMakeFiles/"),
  );
  const globbing = hasNewSource ? sources.filter((path) => path.endsWith("CMakeLists.txt")) : [];
  for (const path of [...changed.filter(isBackdated), ...globbing]) touch(join(root, path));
}

function hasChanged(file: string, time: number): boolean {
  return Math.abs((statsOf(file)?.mtimeMs ?? 0) - time) > TIME_PRECISION_MS;
}

function touch(file: string): void {
  const now = new Date();
  if (statsOf(file)?.isFile()) utimesSync(file, now, now);
}
