import type { RunSummary } from "../../../domain/record.ts";
import { shortId } from "../../../domain/views.ts";
import { plural } from "../../../shared/text/wording.ts";
import type { RunStore } from "../../../store/run-store.ts";
import { batchName, totalCost } from "../format.ts";
import type { Row } from "../screens/screens.ts";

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
  const [running = 0, failed = 0] = ["running", "failed"].map(
    (state) => tasks.filter((run) => run.state === state).length,
  );
  const sum = (kind: "flagged" | "unapplied"): number => runs.reduce((all, run) => all + (run[kind] ?? 0), 0);
  return {
    id,
    tasks: tasks.length,
    label: `${batchName(out ?? shortId(id))}: ${plural(tasks.length, "task")}`,
    mode: "background",
    state:
      running > 0
        ? "running"
        : failed > 0
          ? "failed"
          : tasks.some(({ state }) => state === "stopped")
            ? "stopped"
            : "completed",
    startedAt: runs.reduce((first, run) => Math.min(first, run.startedAt), Infinity),
    finishedAt: running > 0 ? undefined : runs.reduce((last, run) => Math.max(last, run.finishedAt ?? 0), 0),
    cost: totalCost(runs),
    flagged: sum("flagged"),
    unapplied: sum("unapplied"),
    reason: failed > 0 ? `${failed} failed` : undefined,
  };
}
