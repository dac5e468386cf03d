import { join } from "node:path";
import type { Checkout, IgnoredFiles } from "../domain/checkout.ts";
import { clip, plural } from "../text/wording.ts";
import { runFileTask } from "./files/client.ts";
import { sharedGit } from "./git.ts";
import { listIgnored } from "./listing.ts";

const [LIMIT_MIB, MOST_FILES, MOST_LISTED] = [64, 1000, 100];
const CLOCK_LAG_MS = 10;

/** Copies what the agent's commands left in ignored folders to the run's folder. `saved` are the run's changed files. */
export async function keepIgnoredOutput(
  checkout: Checkout,
  folder: string,
  saved: string[],
): Promise<{ ignoredFiles: IgnoredFiles | undefined; warnings: string[] }> {
  const { path: root, slot, commandTimes } = checkout;
  const directory = join(folder, "ignored");
  const ignored = await listIgnored(sharedGit(checkout).inside(checkout));
  const limit = { bytes: LIMIT_MIB * 2 ** 20, files: MOST_FILES };
  const input = { root, slot, commandTimes, ignored, saved, destination: directory, limit };
  const { kept, lost } = await runFileTask("keepIgnoredFiles", input);
  const warning = `${plural(lost.length, "ignored file")} did not fit in the limit of ${LIMIT_MIB} MiB and ${MOST_FILES} files, and went with the worktree: ${clip(lost.join(", "))}`;
  return {
    ignoredFiles: kept.length > 0 ? { directory, count: kept.length, files: kept.slice(0, MOST_LISTED) } : undefined,
    warnings: lost.length > 0 ? [warning] : [],
  };
}

/** The interval from `startedAt` to now. It starts a little early, since the clock for file times lags behind. */
export function commandTime(startedAt: number): [start: number, end: number] {
  return [startedAt - CLOCK_LAG_MS, Date.now()];
}
