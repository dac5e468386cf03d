import type { SandboxSetting } from "./options.ts";
import type { Owner } from "./owner.ts";

/** Dollars and tokens. */
export interface Amount {
  cost: number;
  tokens: number;
}

/** How a batch was started from a shell or from Pi. */
export interface BatchCommand {
  /** What to run to resume it, and where. */
  command: string;
  /** The same command as words, and its directory. Earlier releases stored neither. */
  words?: string[];
  cwd?: string;
  /** If it read a pipe: the file that keeps that text until every task has completed, or the runs are pruned. */
  inputCopy?: string;
  /** For rows from a pipe: what identifies the batch, whatever its template. */
  pipe?: string;
  out: string | undefined;
  csv: string | undefined;
}

export interface BatchRecord {
  invocation?: BatchCommand;
  owner?: Owner;
  /** An unfinished batch's runs are never pruned. */
  isFinished: boolean;
  isUnnamed?: boolean;
  /** How many tasks the latest invocation had. */
  total?: number;
  /** The latest invocation's cap, which also holds for repairs of its tasks. */
  cap?: { maxCostUsd?: number; maxTokens?: number };
  /** The latest invocation's, which holds for repairs too. */
  concurrency?: number;
  /** What its invocations have asked for, which holds for later ones too. */
  sandbox?: SandboxSetting;
}

/** What a task was made from. It is stored under the ID of each run that a batch starts. */
export interface TaskRow {
  key: string | number;
  /** Its row, or without a template the task as it was given. */
  input: Record<string, unknown>;
}

/** Links a task to its run. The result is stored only in the run's record, so the two cannot disagree. */
export interface Claim {
  runId: string;
  /** Digests of the task's prompt and options. */
  prompt: string;
  options: string;
  /** A digest of the row that its prompt was made from. */
  row?: string;
  /** Digests of other prompts and options for which `retryFailed` has kept the run, so that a plain resume does too. */
  keptFor?: string[];
  /** The command that the run had to pass, or a digest of it and its row's values. */
  verify?: string;
  /** A digest of the scopes that its changes had to be in. */
  scope?: string;
  /** The repository's HEAD when the task was claimed. */
  commit?: string;
  /** The cost of the task's earlier runs, including those with a different prompt. */
  earlierCost: number;
  earlierTokens: number;
  /** True once pruning has removed the run. Its task is then not run again unless the user asks for that. */
  wasPruned?: boolean;
}

/** Where a batch is on a queue's server. */
export interface QueueLocation {
  name: string;
  address: string;
}
