import { existsSync } from "node:fs";
import { resolve } from "node:path";
import * as v from "valibot";
import { Accounting } from "../../domain/record.ts";
import type { RunAccess } from "../../runs/service/run-access.ts";
import type { StoredBatch } from "../../store/stored-batch.ts";
import { currentResults } from "../input/read-results.ts";
import { spentByClaims } from "../tasks/claim.ts";
import { analyse, type BatchFacts } from "./analyse.ts";
import { factsOf, findStored } from "./tasks.ts";
import type { Report, TaskFacts } from "./types.ts";

export interface ReadReport {
  report: Report;
  tasks: TaskFacts[];
  /** Each task's answer, in the same order. */
  values: unknown[];
}

/** Reports on a batch's results file. The file names the runs, and the store supplies the facts. */
export async function readReport(file: string, access: RunAccess): Promise<ReadReport> {
  const lines = await currentResults(file, access);
  const tasks: TaskFacts[] = [];
  for (const line of lines) tasks.push(await factsOf(line, access));
  const values = lines.map(({ value }) => value);
  const batches = lines.some(({ id }) => id)
    ? [...new Set(lines.flatMap(({ batch }) => batch ?? []))]
    : [(await access.store.findUnfinishedBatch([], resolve(file)))?.id];
  const stored = batches.length === 1 && batches[0] ? await access.store.openBatch(batches[0]) : undefined;
  const { invocation, total, cap, owner } = stored?.read() ?? {};
  const hasLostInput = !!invocation?.inputCopy && !existsSync(invocation.inputCopy);
  const command: BatchFacts = { invocation: hasLostInput ? undefined : invocation, cap };
  // Another file may be a selection of the batch's lines, whose totals are its own.
  if (!stored || invocation?.out !== resolve(file)) return { report: analyse(tasks, command), tasks, values };

  if (owner) tasks.push(...(await runningTasks(stored, tasks, access)));
  const { spent: recorded } = await spentByClaims(stored);
  return { report: analyse(tasks, { ...command, total, recorded, unrecorded: stored.unrecorded }), tasks, values };
}

/** The tasks that have started, and have no line yet. */
async function runningTasks(stored: StoredBatch, known: TaskFacts[], access: RunAccess): Promise<TaskFacts[]> {
  const keys = new Set(known.map(({ key }) => key));
  const running: TaskFacts[] = [];
  for (const { id } of await access.list({ batch: stored.id, state: "running" })) {
    const accounting = (await findStored(id, access))?.record.progress.accounting ?? v.parse(Accounting, {});
    const task = await factsOf({ id, state: "running", accounting }, access);
    if (!keys.has(task.key)) running.push(task);
    keys.add(task.key);
  }
  return running;
}
