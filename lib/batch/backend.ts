// A backend executes a batch's planned tasks: in this process, or on the nodes of a queue.

import type { Amount } from "../domain/batch.ts";
import type { Parent } from "../domain/parent.ts";
import type { Manager } from "../runs/service/manager.ts";
import type { SubagentError } from "../shared/errors.ts";
import type { Planner } from "./planner.ts";
import type { BatchSettings, Task, TaskResult } from "./task.ts";
import type { LockedBatch } from "./tasks/locked-batch.ts";
import type { TaskList } from "./tasks/task-list.ts";

export interface BackendKind {
  isLocal: boolean;
  /** The parent to plan the tasks for. */
  parentForPlanning(parent: Parent): Parent;
  open(context: BatchContext): Promise<Backend>;
}

export interface Backend {
  /** How many tasks it takes at once. */
  readonly concurrency: number;
  readonly warnings: string[];
  /** Present once it can do no more tasks. Its reason ends the sentence "The batch halted, since…". */
  readonly halt: SubagentError | undefined;
  activity(): Activity;
  /** Until this is called, the backend has changed nothing. */
  begin(): Promise<void>;
  /** Resolves to undefined if the task was cut short. A rejection ends the batch. */
  execute(task: Task, signal: AbortSignal): Promise<TaskResult | undefined>;
  /** Says that no more tasks will come. */
  endOfTasks?(): void;
  close(): Promise<void>;
}

export interface Activity {
  running: number;
  /** Over all invocations of the batch. */
  spent: Amount;
  isEstimated: boolean;
  reached: "cost" | "token" | undefined;
  /** Whether a rate limit is holding the batch back. */
  isSlowed: boolean;
  /** Whether requests are waiting for room under the cap. */
  isHeld: boolean;
  queue?: { address: string; nodes: number };
}

export interface BatchContext {
  manager: Manager;
  parent: Parent;
  batch: LockedBatch;
  taskList: Pick<TaskList, "claim">;
  planner: Planner;
  settings: BatchSettings;
  concurrency: number;
  runsPerWorker: number;
  /** What earlier invocations spent: the part that their runs' records hold, and the rest. */
  recorded: Amount;
  unrecorded: Amount;
  /** Shows the user a message at once. */
  notify(message: string): void;
}
