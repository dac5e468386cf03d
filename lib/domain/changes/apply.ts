// What can be asked and answered about runs' changes.

import * as v from "valibot";
import { nonBlank, wholeNumber } from "../../shared/input/schemas.ts";
import { Budget } from "../options.ts";
import type { Flag } from "./flags.ts";

export type ChangeAction = "apply" | "discard" | "undo";

const Text = v.optional(v.pipe(v.string(), nonBlank));

export const ApplyOptions = v.strictObject({
  /** The command that the merged result must pass, or false for none. Default: the runs' own verify command. */
  verify: v.optional(v.union([v.pipe(v.string(), nonBlank), v.literal(false)], "must be a command, or false")),
  /** The command that installs the merged result's dependencies. Default: the runs' own, or else the usual one. */
  install: Text,
  /** Has each run that conflicts or breaks the result correct its changes. Without it, no model is called. */
  repair: v.optional(v.boolean()),
  /** Also applies changes that may weaken the check. By default only one named run's own are, and no list's or repair's. */
  includeFlagged: v.optional(v.boolean()),
  /** Caps what the repairs cost. Default: what is left under the cap of the runs' batch. */
  maxCostUsd: Budget.entries.maxCostUsd,
  /** How many repairs may run at once. Default: the concurrency of the runs' batch. */
  concurrency: v.optional(wholeNumber(1, 1024)),
  /** Commits the changes to this branch, which may exist, and leaves the files alone. */
  branch: Text,
  /** With `branch`: each commit's message, in which `{{name}}` is filled in from the task's row. */
  message: Text,
  /** Another clone or worktree of the repository, to apply or undo the changes there. */
  into: Text,
  /** Deletes the branches of the runs that are applied, now or earlier, and of the attempts that they replaced. */
  deleteBranches: v.optional(v.boolean()),
  /** Merges and tests, but changes nothing and calls no model. */
  dryRun: v.optional(v.boolean()),
});
export type ApplyOptions = v.InferOutput<typeof ApplyOptions>;

/** What happened to one run's changes. */
export interface ChangeOutcome {
  id: string;
  /** "already" means that it was done earlier, and "unchanged" that there was nothing to do. */
  outcome: "applied" | "discarded" | "undone" | "already" | "unchanged" | "skipped" | "refused";
  reason?: string;
  /** The later run of the same task that was acted on, if it was not the one named. */
  latest?: string;
  /** What the user should know although it was done, such as that the verify command is flaky. */
  warnings?: string[];
  files?: string[];
  /** How the changes that were applied, or left out for this reason, may weaken the check. */
  flags?: Flag[];
  /** The checkout or the branch that was changed. */
  target?: string;
  /** The files in which its added lines were kept beside others' that were added at the same place. */
  joined?: string[];
  /** The run whose corrected changes were applied in place of its own. */
  repairedBy?: string;
  /** What this apply spent on repairing it, whether or not that helped. */
  repairCostUsd?: number;
  /** If it was left out for a conflict: the files. */
  conflicts?: string[];
  /** If it was left out for breaking the merged result: what the verify command printed. */
  output?: string;
}
