// Every way that a run or one of its attempts can end, with its error code and message.

import type { Ending, ErrorCode, Failed } from "../../protocol/outcome.ts";
import { failureOf, messageOf, SubagentError } from "./errors.ts";
import { outputTail } from "./text/output.ts";

const MACHINE_ERROR = /\b(ENOSPC|EDQUOT|EFBIG|EROFS|EIO|EMFILE|ENFILE|ENOMEM)\b|no space left on device/i;
const REMEDY = "Raise it, or give the subagent less to do.";
const OTHER_MODEL = " (To finish on another model: subagents continue ID --model MODEL)";

export const endings = {
  // The conversation ended.
  answered: (value: unknown): Ending => ({ state: "completed", value }),
  needsInput: (question: string) => failed("NEEDS_INPUT", question || "The subagent cannot go on, and gave no reason."),
  providerFailed: (message = "The provider reported an error.") => failed("AGENT_FAILED", message),
  providerRefused: (message: string, cause: Failed["cause"], waitMs?: number) => {
    const reset = cause === "account" && waitMs ? ` It resets at ${new Date(Date.now() + waitMs).toJSON()}.` : "";
    return failed("AGENT_FAILED", message + reset + (cause === "account" ? OTHER_MODEL : ""), cause);
  },
  overflowed: (message: string) =>
    failed("AGENT_FAILED", `${message} (Shorten the prompt, or use a model with a larger context.)`, "request"),
  modelNeverCalled: () => failed("AGENT_FAILED", "The model was never called: an extension ended the turn first."),
  deferred: () => failed("AGENT_FAILED", "The provider put its answer off, and a subagent cannot collect it later."),
  noAnswer: (reminders: number) =>
    failed(
      "AGENT_FAILED",
      `The model ended its turn with no answer, despite ${reminders} reminders. Try another model.`,
    ),
  answerTruncated: (times: number) =>
    failed(
      "AGENT_FAILED",
      `The model's output limit cut its answer ${times} times. Raise its maxTokens, or ask for less. What it wrote is in "partial".`,
    ),
  abortedByExtension: () => failed("AGENT_FAILED", "An extension aborted the subagent before it answered."),
  endedByTool: (error: string) =>
    failed("AGENT_FAILED", `A tool call ended the subagent before it answered: ${error.slice(0, 500).toWellFormed()}`),
  keptFailing: (tool: string, times: number, error: string) =>
    failed(
      "AGENT_FAILED",
      `The subagent made the same call to "${tool}" ${times} times, although it was told to stop. Fix the cause, or try another model. Each call failed with: ${error.slice(-500).toWellFormed()}`,
    ),
  outOfOutput: () => failed("AGENT_FAILED", "The model reached its output limit before it wrote an answer."),
  resultInvalid: (problem: string) =>
    failed(
      "RESULT_INVALID",
      `The subagent's result did not match outputSchema: ${problem}. Simplify the schema or explain it in the prompt.`,
    ),
  resultMissing: (tool: string, reminders: number) =>
    failed(
      "RESULT_INVALID",
      `The subagent never called ${tool}, despite ${reminders} reminders. Try a model that can use tools.`,
    ),

  // The verify command failed, or the changes are outside the scope.
  outOfScope: (problem: string, rounds: number) =>
    failed(
      "VERIFY_FAILED",
      `The run changed files outside its scope, with ${rounds} of ${rounds} verifyRounds used. The work is kept: continue the run to try again.\n${problem}`,
      "scope",
    ),
  unverified: (command: string, failure: string, rounds: number, output: string, cause?: "baseline") =>
    failed(
      "VERIFY_FAILED",
      `The verify command, ${command}, ${failure}, with ${rounds} of ${rounds} verifyRounds used. The work is kept: continue the run to try again.${output && ` Its output ended:\n${outputTail(output)}`}`,
      cause,
    ),

  // A user or caller ended the run.
  stopped: (): Ending => ({ state: "stopped" }),
  cancelled: () =>
    failed(
      "CANCELLED",
      'The user cancelled the call, so do not start the run again unless they ask. If they want it to go on, "subagents continue ID" in your shell keeps the turns that are paid for.',
    ),

  // The run reached a limit.
  timedOut: (ms: number) => failed("AGENT_TIMEOUT", `The attempt took longer than its timeoutMs of ${ms}. ${REMEDY}`),
  budgetSpent: (cap: string) => failed("BUDGET_EXHAUSTED", `The run reached its cap of ${cap}. ${REMEDY}`),
  unpriced: (reason: string) => failed("CONFIG_ERROR", reason, "costCap"),
  capReached: (kind: "cost" | "token") =>
    failed(
      "BUDGET_EXHAUSTED",
      `The batch reached its ${kind} cap. Raise the cap and run it again to go on.`,
      kind === "cost" ? "costCap" : "tokenCap",
    ),

  // The worker, the manager or the worktree failed.
  crashed: (how: string, tool: string | undefined) =>
    failed(
      "WORKER_CRASHED",
      `The worker ${how} ${tool ? `during the tool "${tool}"` : "while no tool was running"}. Pi is unharmed; see the transcript, or retry the run.`,
    ),
  neverBooted: (how: string) =>
    failed(
      "WORKER_CRASHED",
      `The worker ${how} while starting. Run "subagents doctor" to check the installation.`,
      "machine",
    ),
  interrupted: () =>
    failed(
      "INTERRUPTED",
      "The run was interrupted: the Pi that owned it ended first. Continue it from its last turn, or retry to start again.",
    ),
  outdated: (update: string) =>
    failed("INTERRUPTED", `The run was interrupted, and can be continued from its last turn. ${update}`),
  noWorktree: (error: unknown) => failed("WORKTREE_FAILED", messageOf(error), "machine"),
  diskFull: () => failed("VERIFY_FAILED", "The verify command failed, and the disk is full. Make room.", "machine"),
  notSentBack: (reason: string): Failed => ({ state: "failed", error: { code: "WORKTREE_FAILED", message: reason } }),
  threw: (error: unknown, fallback: ErrorCode): Failed => {
    if (error instanceof Ended) return error.ending;
    const { code, message } = failureOf(error, fallback);
    return failed(code, message, code === "INTERNAL_ERROR" ? "machine" : undefined);
  },
};

/** An error that carries an ending, thrown by code that has no access to the run. */
export class Ended extends SubagentError {
  readonly ending: Failed;

  constructor(ending: Failed) {
    super(ending.error.code, ending.error.message);
    this.ending = ending;
  }
}

function failed(code: ErrorCode, message: string, cause?: Failed["cause"]): Failed {
  // A verify command's output, or a subagent's question, may quote such an error without having met it.
  const isMachine = code !== "VERIFY_FAILED" && code !== "NEEDS_INPUT" && MACHINE_ERROR.test(message);
  return { state: "failed", error: { code, message }, cause: isMachine ? "machine" : cause };
}

/** Whether no other run can get an answer from that provider either. */
export function isProviderDown(cause: string | undefined): boolean {
  return cause === "account" || cause === "unreachable";
}

/** Whether the same request to the same model would only be refused again. */
export function isPermanentFault(cause: string | undefined): boolean {
  return cause === "account" || cause === "request" || cause === "model";
}
