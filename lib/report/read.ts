import { resolve } from "node:path";
import { spentByClaims } from "../batch/claim.ts";
import { currentResults } from "../batch/input/read-results.ts";
import type { Manager } from "../runs/manager.ts";
import { analyse, type BatchFacts } from "./analyse.ts";
import { factsOf } from "./tasks.ts";
import type { Report, TaskFacts } from "./types.ts";

export interface ReadReport {
  report: Report;
  tasks: TaskFacts[];
  /** Each task's answer, in the same order. */
  values: unknown[];
  /** The patch of each task's latest changes, in the same order. */
  patches: (string | undefined)[];
}

/** Reports on a batch's results file. The file names the runs, and the store supplies the facts. */
export async function readReport(file: string, manager: Manager): Promise<ReadReport> {
  const results = await currentResults(file, manager);
  // A later invocation may have resumed a run since its line was written.
  const lines = results.filter(({ state }) => state !== "running");
  const tasks: TaskFacts[] = [];
  for (const line of lines) tasks.push(await factsOf(line, manager));
  const batch = results.some(({ id }) => id)
    ? results.find((result) => result.batch)?.batch
    : (await manager.history.findUnfinishedBatch([], resolve(file)))?.id;
  const facts = batch ? await batchFacts(batch, resolve(file), manager) : {};
  return {
    report: analyse(tasks, { running: results.length - lines.length, ...facts }),
    tasks,
    values: lines.map(({ value }) => value),
    patches: lines.map(({ changed, changes }) => changed && changes?.patch),
  };
}

async function batchFacts(id: string, file: string, manager: Manager): Promise<BatchFacts> {
  const stored = await manager.history.openBatch(id);
  const { invocation, total, owner } = stored.read() ?? {};
  // Another file may be a selection of the batch's lines, whose totals are its own.
  if (invocation?.out !== file) return { command: invocation?.line };
  const running = owner ? (await manager.list({ batch: id, state: "running" })).length : 0;
  return { command: invocation.line, total, running, cost: (await spentByClaims(stored)).spent.cost };
}
