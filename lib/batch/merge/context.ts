import type { ApplyOptions, ChangeAction } from "../../domain/changes/apply.ts";
import type { Repository } from "../../domain/changes/worktree.ts";
import type { Parent } from "../../domain/parent.ts";
import type { RunRecord } from "../../domain/record.ts";
import type { Git } from "../../git/git.ts";
import type { Manager } from "../../runs/service/manager.ts";
import type { ApplyLog } from "../../store/applies/apply-log.ts";
import type { RunStore } from "../../store/run-store.ts";

/** What a front end supplies. */
export interface MergeControl {
  /** These two may load Pi, so they are called only if a command must be run, a model asked or a setting read. */
  manager(): Promise<Manager>;
  parent(): Promise<Parent>;
  /** The caller's directory. A run that was applied in several checkouts is undone in this one. */
  cwd?: string;
  signal: AbortSignal;
  onProgress?(message: string): void;
}

/** The user's options, and how the runs were chosen. */
export interface MergeOptions extends ApplyOptions {
  /** The runs are a batch's results, and were not named one by one. */
  isBatch?: boolean;
  /** The runs that the user chose one by one. Their flags do not hold them back, but a repair's new flags do. */
  named?: string[];
  /** Skips a run that failed or was stopped. */
  isOnlyCompleted?: boolean;
}

/** One call of `resolveChanges`. */
export interface MergeRequest extends MergeControl {
  store: RunStore;
  action: ChangeAction;
  options: MergeOptions;
  /** The checkout that `options.into` names. */
  into?: Repository;
}

/** A request, as it is carried out in one checkout. */
export interface MergeContext extends MergeRequest {
  /** The checkout that is changed, and git in it. */
  target: Repository;
  git: Git;
  log: ApplyLog;
}

/** A record that is known to have saved changes. */
export type ChangedRun = RunRecord & {
  changes: NonNullable<RunRecord["changes"]>;
  checkout: NonNullable<RunRecord["checkout"]> & { base: string; saved: string };
};

export function hasChanges(record: RunRecord): record is ChangedRun {
  return !!record.changes && !!record.checkout?.base && !!record.checkout.saved;
}
