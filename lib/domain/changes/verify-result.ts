import * as v from "valibot";
import { CommandResult } from "../../../protocol/messages.ts";

/** What a verify command gave in a test worktree. On untouched files, that is the baseline. */
export const VerifyResult = v.object({
  ...CommandResult.entries,
  /** Equal for two failures that differ only in paths, numbers and the order of their lines. */
  signature: v.string(),
});
export type VerifyResult = v.InferOutput<typeof VerifyResult>;
