// The types of the host API.

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { BatchResult, BatchSettings, Task } from "../../../batch/task.ts";
import type { ApplyOptions, ChangeOutcome } from "../../../domain/changes/apply.ts";
import type { CommandOptions } from "../../../domain/options.ts";
import type { RunStatus, RunSummary } from "../../../domain/record.ts";
import type {
  ContinueRequest,
  IdRequest,
  InspectRequest,
  RunRequest,
  SteerRequest,
  WaitRequest,
} from "../../../domain/request.ts";
import type { RunAnswer, RunDetail } from "../../../domain/views.ts";

export type SubagentRunRequest = Omit<RunRequest, "timeoutMs"> & { timeoutMs?: number | null };

export type RunOptions = CommandOptions & {
  /** The run's directory, whose settings and trust it gets. Default: the parent's. */
  cwd?: string;
};

export type BatchTask = SubagentRunRequest & Partial<Pick<Task, "key">>;
export type BatchTasks = Iterable<BatchTask> | AsyncIterable<BatchTask>;
export type BatchOptions = BatchSettings & { signal?: AbortSignal };

export interface SubagentContext {
  toolCallId?: string;
  /** Cancels a foreground run. A background run outlives it. */
  signal?: AbortSignal;
  /** Called with a foreground run's progress. */
  onUpdate?: (status: RunStatus) => void;
  /** The Pi session that the child inherits from. Default: one with the user's settings, as `pi` would start it. */
  extensionContext?: ExtensionContext;
}

/** A method's errors have a `code`. A run that fails does not reject: its failure is in the result. */
export interface SubagentManager {
  run(request: SubagentRunRequest, context?: SubagentContext): Promise<RunAnswer>;
  inspect(request: IdRequest, context?: SubagentContext): Promise<RunDetail>;
  inspect(request: { id?: undefined }, context?: SubagentContext): Promise<RunSummary[]>;
  inspect(request: InspectRequest, context?: SubagentContext): Promise<RunDetail | RunSummary[]>;
  steer(request: SteerRequest, context?: SubagentContext): Promise<{ id: string; accepted: true }>;
  stop(request: IdRequest, context?: SubagentContext): Promise<RunDetail>;
  retry(request: IdRequest, context?: SubagentContext): Promise<RunAnswer>;
  /** Stops every run and releases the workers and the store. It may be called more than once. */
  dispose(): Promise<void>;
}

/** What `createSubagentManager` returns: the methods behind the five tools, and those that only programs have. */
export interface Subagents extends SubagentManager {
  run(request: SubagentRunRequest & RunOptions, context?: SubagentContext): Promise<RunAnswer>;
  /** Starts a new run from a settled one's conversation, options and saved changes. It answers as `run` does. */
  continue(request: ContinueRequest, context?: SubagentContext): Promise<RunAnswer>;
  /**
   * Checks every task, and then yields one result for each as it settles. Leaving the loop stops the batch; so does
   * the signal, after which the loop throws CANCELLED.
   */
  batch(tasks: BatchTasks, options?: BatchOptions, context?: SubagentContext): AsyncGenerator<BatchResult>;
  /** Resolves when the run has settled, wherever it is. After `timeoutMs` it resolves to the run as it is. */
  wait(request: IdRequest & { timeoutMs?: number }, context?: SubagentContext): Promise<RunDetail>;
  /** Resolves to the runs that have settled: all, or with `any` or `timeoutMs` those that have so far. */
  wait(request: WaitRequest, context?: SubagentContext): Promise<RunDetail[]>;
  /** Merges a run's changes into the parent's files. If they conflict or fail their test, it rejects and changes nothing. */
  apply(request: IdRequest & ApplyOptions, context?: ChangeContext): Promise<RunDetail>;
  /** Merges the completed runs' changes in order, and leaves out each that conflicts or breaks the result. */
  apply(request: ChangesRequest & ApplyOptions, context?: ChangeContext): Promise<ChangeOutcome[]>;
  /** Deletes a run's branch and patch. */
  discard(request: IdRequest): Promise<RunDetail>;
  discard(request: ChangesRequest): Promise<ChangeOutcome[]>;
  /** Reverses an apply and keeps the user's later edits, or brings back discarded changes. */
  undo(request: IdRequest & Pick<ApplyOptions, "into">): Promise<RunDetail>;
  undo(request: ChangesRequest & Pick<ApplyOptions, "into">): Promise<ChangeOutcome[]>;
  /** A run's changes as a patch, which is empty if it has none. */
  diff(request: IdRequest): Promise<string>;
}

export interface ChangesRequest extends Pick<ApplyOptions, "dryRun"> {
  ids: string[];
}

export interface ChangeContext extends Pick<SubagentContext, "signal" | "extensionContext"> {
  /** Called with a line of text for each test and repair. */
  onProgress?: (message: string) => void;
}

export interface SubagentDependencies {
  /** Default: Pi's agent directory. */
  agentDir?: string;
  /** Default: `subagents` in the agent directory. */
  storageDir?: string;
  /** The directory of runs that have no `extensionContext`. Default: the current one. */
  cwd?: string;
  /** Whether that directory is trusted. Default: what the user has told Pi. */
  trusted?: boolean;
  /** The tools that a child may have. Default: the session's active tools, or Pi's default four. */
  getActiveTools?: () => readonly string[];
  /** Called once for each background run that completes or fails. `dispose` waits for it. */
  notify?: (status: RunStatus) => void | Promise<void>;
  /** Called when a run starts, makes progress and settles. */
  onStatus?: (status: RunStatus, request: RunRequest) => void;
}
