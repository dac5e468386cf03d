import * as v from "valibot";

export const ErrorCode = v.picklist([
  "AGENT_FAILED",
  "AGENT_TIMEOUT",
  "BUDGET_EXHAUSTED",
  "CANCELLED",
  "CONFIG_ERROR",
  "INTERNAL_ERROR",
  "INTERRUPTED",
  "INVALID_METADATA",
  "INVALID_SCHEMA",
  "INVALID_SETTINGS",
  "NEEDS_INPUT",
  "RESULT_INVALID",
  "RUN_NOT_FOUND",
  "UNKNOWN_AGENT_TYPE",
  "UNKNOWN_MODEL",
  "UNKNOWN_TOOL",
  "VERIFY_FAILED",
  "WORKER_CRASHED",
  "WORKTREE_FAILED",
]);
export type ErrorCode = v.InferOutput<typeof ErrorCode>;

/** An error as data: how it is stored, and how it crosses a port, where a thrown error would lose its code. */
export const Failure = v.object({ code: ErrorCode, message: v.string() });
export type Failure = v.InferOutput<typeof Failure>;

export const Ending = v.variant("state", [
  v.object({ state: v.literal("completed"), value: v.unknown() }),
  /**
   * `cause` refines the error code for programs. `provider` is a fault that may be transient, `baseline` is a
   * failure of the verify command that also occurs in an untouched worktree, `scope` is a change outside the scope, and
   * `machine` is trouble such as a full disk.
   */
  v.object({
    state: v.literal("failed"),
    error: Failure,
    cause: v.optional(
      v.picklist([
        "costCap",
        "tokenCap",
        "scope",
        "account",
        "unreachable",
        "request",
        "model",
        "provider",
        "baseline",
        "machine",
      ]),
    ),
  }),
  v.object({ state: v.literal("stopped") }),
]);
export type Ending = v.InferOutput<typeof Ending>;
export type Failed = Extract<Ending, { state: "failed" }>;
