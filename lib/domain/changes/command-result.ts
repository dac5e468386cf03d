import * as v from "valibot";
import { CommandResult } from "../../../protocol/messages.ts";

/** The result of the verify command in an untouched worktree. */
export const Baseline = v.object({
  ...CommandResult.entries,
  /** Equal for two failures that differ only in paths, numbers and the order of their lines. */
  signature: v.string(),
});
export type Baseline = v.InferOutput<typeof Baseline>;
