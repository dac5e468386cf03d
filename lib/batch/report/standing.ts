// Where each task stands. The terminal and the page both show this table.
import type { Key, Report, Standing, TaskFacts } from "./types.ts";

const TITLES: Record<Standing, string> = {
  merged: "Merged",
  waiting: "Waiting to be merged",
  flagged: "Flagged",
  refused: "Refused by apply",
  failed: "Failed",
  discarded: "Discarded",
  noChanges: "Completed with no changes",
};

const NEEDS_ATTENTION: Standing[] = ["flagged", "refused", "failed", "discarded"];

export const STANDING_TITLE = "Where the tasks stand";

export function groupByStanding(tasks: TaskFacts[]): Report["standing"] {
  const groups = Map.groupBy(tasks, standingOf);
  const keysOf = (standing: Standing): Key[] => (groups.get(standing) ?? []).map(({ key }) => key);
  return Object.fromEntries(standings().map((standing) => [standing, keysOf(standing)])) as Report["standing"];
}

/** There are no rows for a batch that changed no files, since its totals say it all. */
export function standingRows(
  { standing }: Report,
  tasks: TaskFacts[],
): { title: string; keys: Key[]; needsAttention: boolean }[] {
  if (!tasks.some(({ changes }) => changes)) return [];
  return standings()
    .filter((name) => name !== "noChanges" || standing[name].length > 0)
    .map((name) => ({ title: TITLES[name], keys: standing[name], needsAttention: NEEDS_ATTENTION.includes(name) }));
}

function standingOf({ state, changes, flags, refusal }: TaskFacts): Standing {
  if (changes === "discarded") return "discarded";
  if (changes === "applied") return "merged";
  if (state !== "completed") return "failed";
  if (!changes) return "noChanges";
  if (refusal !== undefined) return "refused";
  return flags ? "flagged" : "waiting";
}

function standings(): Standing[] {
  return Object.keys(TITLES) as Standing[];
}
