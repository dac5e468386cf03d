// A task means its latest work. Each continuation, retry and repair is a new run, to which the run before it leads
// through `successor`. Only this file interprets that link.

import { SubagentError } from "../shared/errors.ts";
import { changeStateOf, mergedRepairOf } from "./changes/applied.ts";
import { type Accounting, type RunRecord, TOKEN_KINDS } from "./record.ts";

/** A run and its successors, oldest first. */
export type Lineage = [RunRecord, ...RunRecord[]];

/** Where a task stands. `Run` is a record, or its ID. */
export interface Latest<Run = RunRecord> {
  /** What a continuation goes on from: the run that is still going, or else the newest that was not discarded. */
  newest: Run;
  /** The task's result. It is the newest run, unless that failed after an earlier one had completed. Never a repair. */
  result: Run;
  /**
   * The runs whose changes are the task's, oldest first. There are several if one was applied and then continued. A
   * repair that was merged stands in for the run that it repaired.
   */
  changed: Run[];
  /** What all the runs used together. */
  accounting: Accounting;
}

/** `read` gives a run's record. The lineage ends before a run that is missing. */
export function lineageOf(first: RunRecord, read: (id: string) => RunRecord | undefined): Lineage {
  const lineage: Lineage = [first];
  let nextId = first.successor;
  while (nextId) {
    const next = read(nextId);
    if (!next || lineage.some(({ id }) => id === next.id)) break;
    lineage.push(next);
    nextId = next.successor;
  }
  return lineage;
}

/** Every command, tool and screen asks here which run an ID now means. */
export function latestOf(lineage: Lineage): Latest {
  const [first] = lineage;
  const own = lineage.filter((run) => run === first || !run.repairs);
  const kept = own.filter(({ wasDiscarded }) => !wasDiscarded);
  const result =
    kept.findLast(({ state }) => state === "running" || state === "completed") ?? kept.at(-1) ?? own.at(-1) ?? first;
  const asMerged = (run: RunRecord): RunRecord => mergedRepairOf(run, lineage) ?? run;
  return {
    newest: lineage.find(isGoing) ?? asMerged(kept.at(-1) ?? result),
    result,
    changed: changedRuns(result, kept, lineage).map(asMerged),
    accounting: totalOf(lineage),
  };
}

export function idsOf({ newest, result, changed, accounting }: Latest): Latest<string> {
  return { newest: newest.id, result: result.id, changed: changed.map(({ id }) => id), accounting };
}

/** A settled run has an owner until its work is saved. */
export function isGoing({ state, owner }: RunRecord): boolean {
  return state === "running" || owner !== undefined;
}

export function stillGoing(id: string, goingId: string): SubagentError {
  const subject = id === goingId ? `Run ${id}` : `Run ${id} goes on as run ${goingId}, which`;
  return new SubagentError("AGENT_FAILED", `${subject} is still running. Wait for it to settle, or stop it.`);
}

/** A warning, if the task's result is earlier work because what followed it did not complete. */
export function unfinishedFollowUp({ newest, result }: Latest<Pick<RunRecord, "id" | "state">>): string | undefined {
  if (newest.id === result.id || newest.state === "completed" || newest.state === "running") return undefined;
  return `Run ${result.id} went on as run ${newest.id}, which did not complete, so the earlier work is used.`;
}

/** The run that this one was started to continue, retry or repair. */
export function predecessorOf({ retryOf, continues }: RunRecord): string | undefined {
  return retryOf ?? continues;
}

export function totalOf(runs: RunRecord[]): Accounting {
  const total: Accounting = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, cost: 0 };
  for (const { accounting } of runs.map(({ progress }) => progress)) {
    for (const kind of [...TOKEN_KINDS, "cost"] as const) total[kind] += accounting[kind];
    if (accounting.estimated) total.estimated = true;
  }
  return total;
}

function changedRuns(result: RunRecord, kept: RunRecord[], lineage: Lineage): RunRecord[] {
  // A run that failed with nothing saved leaves the earlier work standing.
  const hasFailed = result.state === "failed" || result.state === "stopped";
  const last = hasFailed ? (kept.findLast(({ changes }) => changes) ?? result) : result;
  const changed = last.changes ? [last] : [];
  const included = new Set(last.checkout?.includes?.map(({ id }) => id));
  let later = last;
  for (const earlier of lineage.toReversed()) {
    if (earlier.id !== later.continues) continue;
    // If the later run has no changes and these are still unapplied, it had them and took them out.
    const wasTakenOut = !later.changes && changeStateOf(earlier) !== "applied";
    const isRepaired = later.repairs !== undefined;
    if (earlier.changes && !included.has(earlier.id) && !wasTakenOut && !isRepaired) changed.unshift(earlier);
    for (const { id } of earlier.checkout?.includes ?? []) included.add(id);
    later = earlier;
  }
  return changed;
}
