import type { RunSummary } from "../../../domain/record.ts";
import { shortId } from "../../../domain/views.ts";
import { plural } from "../../../shared/text/wording.ts";
import type { RunStore } from "../../../store/run-store.ts";
import { batchName, totalCost } from "../format.ts";
import type { Row } from "../screens/screens.ts";

/** A batch shows the first of these states that any of its tasks has. */
const STATE_PRECEDENCE = ["running", "failed", "stopped"] as const;

/** Puts one row in place of each batch's runs, where the first of them was. */
export async function withBatchRows(runs: RunSummary[], store: RunStore): Promise<Row[]> {
  const groups = [...Map.groupBy(runs, (run) => run.batch ?? run).values()];
  return Promise.all(
    groups.map((group) => (group[0]?.batch ? rowOf(group[0].batch, group, store) : (group[0] as Row))),
  );
}

async function rowOf(id: string, runs: RunSummary[], store: RunStore): Promise<Row> {
  const stored = await store.openBatch(id);
  const out = stored.read()?.invocation?.out;
  const ids = new Set(runs.map((run) => run.id));
  // A retry that is not the batch's own is found through the run that it replaced.
  const tasks = runs
    .filter(({ replacedBy, continues }) => !continues && !(replacedBy && ids.has(replacedBy)))
    .map((run) => (run.successor && stored.latest(run.id)) || run);
  const state = STATE_PRECEDENCE.find((candidate) => tasks.some((run) => run.state === candidate)) ?? "completed";
  const failed = tasks.filter((run) => run.state === "failed").length;
  const sum = (kind: "flagged" | "unapplied"): number => runs.reduce((all, run) => all + (run[kind] ?? 0), 0);
  return {
    id,
    tasks: tasks.length,
    label: `${batchName(out ?? shortId(id))}: ${plural(tasks.length, "task")}`,
    mode: "background",
    state,
    startedAt: runs.reduce((first, run) => Math.min(first, run.startedAt), Infinity),
    finishedAt: state === "running" ? undefined : runs.reduce((last, run) => Math.max(last, run.finishedAt ?? 0), 0),
    cost: totalCost(runs),
    flagged: sum("flagged"),
    unapplied: sum("unapplied"),
    reason: failed > 0 ? `${failed} failed` : undefined,
  };
}
