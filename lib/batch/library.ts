import type { Parent } from "../launch/parent.ts";
import type { BatchOptions, BatchTasks } from "../pi/api.ts";
import type { Manager } from "../runs/manager.ts";
import { parseArguments } from "../runs/request.ts";
import { runBatch } from "./run.ts";
import { type BatchResult, BatchSettings, type Entry } from "./task.ts";

/** A batch whose tasks come from a program. */
export function batchOf(
  tasks: BatchTasks,
  { signal, ...settings }: BatchOptions,
  manager: Manager,
  parent: Parent,
): AsyncGenerator<BatchResult> {
  return runBatch(manager, parent, { entries: entriesOf(tasks) }, parseArguments(BatchSettings, settings), { signal });
}

async function* entriesOf(tasks: BatchTasks): AsyncGenerator<Entry> {
  let position = 0;
  for await (const task of tasks) yield { place: `task ${++position}`, read: () => task };
}
