import { join } from "node:path";
import type { IgnoredFiles, Worktree } from "../../domain/changes/worktree.ts";
import { sharedGit } from "../../git/git.ts";
import { clip, plural } from "../../shared/text/wording.ts";
import { runFileTask } from "./client.ts";
import { listIgnored } from "./listing.ts";

const BUILD_MIB = 64;
const BUILD_FILES = 1000;
const MOST_LISTED = 100;
const CLOCK_LAG_MS = 10;

/** Keeps the ignored files that the agent's commands made in `folder`, the run's own, unless they are among its changes. */
export async function keepIgnoredOutput(
  worktree: Worktree,
  folder: string,
  changedFiles: string[],
): Promise<{ ignoredFiles: IgnoredFiles | undefined; warnings: string[] }> {
  const { path: root, slot, commandTimes } = worktree;
  const directory = join(folder, "ignored");
  const ignored = await listIgnored(sharedGit(worktree).inside(worktree));
  const buildLimit = { bytes: BUILD_MIB * 2 ** 20, files: BUILD_FILES };
  const input = { root, slot, commandTimes, ignored, changedFiles, destination: directory, buildLimit };
  const { kept, leftOut } = await runFileTask("keepIgnoredFiles", input);
  const warning = `Its build passed ${BUILD_MIB} MiB or ${BUILD_FILES} files, so ${plural(leftOut.length, "file")} of built code went with the worktree. Build again to get: ${clip(leftOut.join(", "))}`;
  return {
    ignoredFiles: kept.length > 0 ? { directory, count: kept.length, files: kept.slice(0, MOST_LISTED) } : undefined,
    warnings: leftOut.length > 0 ? [warning] : [],
  };
}

/** The interval from `startedAt` to now. It starts a little early, since the clock for file times lags behind. */
export function commandTime(startedAt: number): [start: number, end: number] {
  return [startedAt - CLOCK_LAG_MS, Date.now()];
}
