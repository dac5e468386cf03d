// What a report says needs a look, in words. The terminal and the page both show these.
import { dollars, listed, plural } from "../../shared/text/wording.ts";
import type { Key, Report, TaskFacts } from "./types.ts";

export const FLAGGED_TITLE = "Flagged, as they may weaken the check";

const COST_PARTS: Record<keyof Report["costs"], string> = {
  tasks: "for the tasks",
  repairs: "for their repairs",
  otherRuns: "for runs that were replaced or interrupted",
  cutOff: "as an estimate for requests that were cut off",
};

/** Undefined if the tasks' own runs are the whole cost. */
export function costPartsText({ costs, totals }: Report): string | undefined {
  const parts = (Object.keys(COST_PARTS) as (keyof Report["costs"])[]).filter((part) => costs[part] > 0);
  if (parts.every((part) => part === "tasks")) return undefined;
  return `The ${dollars(totals.cost)} is ${parts.map((part) => `${dollars(costs[part])} ${COST_PARTS[part]}`).join(", and ")}.`;
}

/** Undefined if the store has every task's run. */
export function unstoredText(tasks: TaskFacts[]): string | undefined {
  const missing = tasks.filter(({ id, isStored }) => id && !isStored).length;
  if (missing === 0) return undefined;
  return `The store lacks the runs of ${plural(missing, "task")}, so their prompts, transcripts, diffs and later work are left out. Make the report where the batch ran, before its runs are pruned.`;
}

export interface Finding {
  text: string;
  keys: Key[];
}

/** The most serious first. Of the files that several tasks change, only the first `mostFiles` are named. */
export function findingsOf(
  { unchanged, scratchFiles, sharedFiles, outliers: { cost, size } }: Report,
  mostFiles: number,
): Finding[] {
  const about = (keys: Key[], what: string): Finding => ({ text: `${plural(keys.length, "task")} ${what}`, keys });
  const others = sharedFiles.slice(mostFiles);
  return [
    about(
      scratchFiles.map(({ key }) => key),
      `left scratch files (${listed([...new Set(scratchFiles.flatMap(({ files }) => files))], 3)})`,
    ),
    about(unchanged, "completed without changing anything"),
    about(cost.keys, `cost far more than the typical ${dollars(cost.typical)}`),
    about(size.keys, `changed far more than the typical ${plural(size.typical, "line")}`),
    ...sharedFiles.slice(0, mostFiles).map(({ file, keys }) => about(keys, `changed the same lines of ${file}`)),
    about([...new Set(others.flatMap(({ keys }) => keys))], `overlap in ${plural(others.length, "other file")}`),
  ].filter(({ keys }) => keys.length > 0);
}
