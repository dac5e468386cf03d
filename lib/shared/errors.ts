import type { ErrorCode, Failure } from "../../protocol/outcome.ts";

/** An error for the caller. Its message starts with the code, because a model sees only the text. */
export class SubagentError extends Error {
  override readonly name = "SubagentError";
  readonly code: ErrorCode;
  /** The message without the code. */
  readonly reason: string;

  constructor(code: ErrorCode, reason: string, options?: ErrorOptions) {
    super(`${code}: ${reason}`, options);
    this.code = code;
    this.reason = reason;
  }
}

export function hasShutDown(): SubagentError {
  return new SubagentError("CANCELLED", "The subagent manager has shut down. Create a new one.");
}

export function messageOf(error: unknown): string {
  if (error instanceof SubagentError) return error.reason;
  return error instanceof Error ? error.message : String(error);
}

export function failureOf(error: unknown, fallback: ErrorCode = "AGENT_FAILED"): Failure {
  return { code: error instanceof SubagentError ? error.code : fallback, message: messageOf(error) };
}

/** For a rejection that nobody can act on, such as a message to a worker that has gone. */
export function ignore(): undefined {
  return undefined;
}

/** For looking up a run that may have been pruned, or be in another store. Any other error is thrown again. */
export function unlessRunNotFound(error: unknown): undefined {
  if (error instanceof SubagentError && error.code === "RUN_NOT_FOUND") return undefined;
  throw error;
}

/** For a file operation whose path may not exist. Any other error is thrown again. */
export function unlessMissing(error: unknown): undefined {
  const { code } = error as NodeJS.ErrnoException;
  if (code === "ENOENT" || code === "ENOTDIR") return undefined;
  throw error;
}
