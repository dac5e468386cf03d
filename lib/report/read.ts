import { resolve } from "node:path";
import { spentByClaims } from "../batch/claim.ts";
import { readResults } from "../batch/input/read-results.ts";
import type { Manager } from "../runs/manager.ts";
import { ignore } from "../shared/errors.ts";
import { analyse, type BatchFacts } from "./analyse.ts";
import { factsOf } from "./tasks.ts";
import type { Report, TaskFacts } from "./types.ts";

export interface ReadReport {
  report: Report;
  tasks: TaskFacts[];
  /** Each task's answer, in the same order. */
  values: unknown[];
}

/** Reports on a batch's results file. The store adds what the file cannot say, such as which tasks are running. */
export async function readReport(file: string, manager: Manager): Promise<ReadReport> {
  const lines = await readResults(file, { mayBeLive: true });
  const tasks: TaskFacts[] = [];
  for (const line of lines) tasks.push(await factsOf(line, manager));
  const runId = lines.find(({ id }) => id)?.id;
  const batch = runId
    ? (await manager.find(runId).catch(ignore))?.record.batch
    : (await manager.history.findUnfinishedBatch([], resolve(file)))?.id;
  return {
    report: analyse(tasks, batch ? await batchFacts(batch, resolve(file), manager) : {}),
    tasks,
    values: lines.map(({ value }) => value),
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
