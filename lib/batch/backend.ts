// A batch's seam. Whether its tasks run here or on a queue's machines is behind it.

import type { Plan } from "../config/plan.ts";
import type { Parent } from "../domain/parent.ts";
import type { RunRequest } from "../domain/request.ts";
import type { Manager } from "../runs/manager.ts";
import type { SubagentError } from "../shared/errors.ts";
import type { Amount } from "./budget/estimator.ts";
import type { BatchSettings, Task, TaskResult } from "./task.ts";
import type { TaskList } from "./task-list.ts";

export interface Backend {
  /** How many tasks it takes at once. */
  readonly width: number;
  readonly warnings: string[];
  /** Present once it can do no more tasks. Its reason ends the sentence "The batch halted, since…". */
  readonly halt: SubagentError | undefined;
  activity(): Activity;
  /** Until this is called, it has changed nothing. */
  begin(): Promise<void>;
  /** Resolves to undefined if the task was cut short. A rejection ends the batch. */
  perform(task: Task, signal: AbortSignal): Promise<TaskResult | undefined>;
  /** No more tasks will come. */
  seal?(): void;
  close(): void | Promise<void>;
}

export interface Activity {
  running: number;
  /** Over all sittings. */
  spent: Amount;
  isEstimated: boolean;
  reached: "cost" | "token" | undefined;
  /** Whether a rate limit is holding the batch back. */
  isSlowed: boolean;
  queue?: { address: string; workers: number };
}

/** What a venue is opened with. */
export interface BatchContext {
  manager: Manager;
  parent: Parent;
  queue: TaskList;
  settings: BatchSettings;
  concurrency: number;
  runsPerWorker: number;
  /** What earlier sittings spent: as their runs' records have it, and beyond that. */
  recorded: Amount;
  unrecorded: Amount;
  plan(request: RunRequest): Promise<Plan>;
  /** For news that the user should have at once. */
  tell(news: string): void;
}
