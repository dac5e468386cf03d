// Finds a verify command that no task can pass, before the whole batch is paid for.

import PQueue from "p-queue";
import type { Plan } from "../config/plan.ts";
import type { VerifyResult } from "../domain/changes/verify-result.ts";
import type { Repository } from "../domain/changes/worktree.ts";
import type { RunRecord } from "../domain/record.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import { acquire } from "../shared/semaphore.ts";
import { outputTail } from "../shared/text/output.ts";
import { clip } from "../shared/text/wording.ts";
import { type BatchSettings, digest } from "./task.ts";

/** How many tasks must fail just as an untouched worktree does, for the batch to halt. */
const MOST_LIKE_BASELINE = 3;
/** How many must fail in any way. A batch in which two tasks of three pass is then halted once in 243 times. */
const MOST_FAILURES = 5;
const PER_FILE =
  "If it checks the whole repository, give each task a check of its own file, as in --verify 'eslint {{line}}'.";
const REMEDIES: [symptom: RegExp, remedy: string][] = [
  [/verifyTimeoutMs/, "Raise --verify-timeout-ms."],
  [
    /code 12[67]\b|command not found|cannot find (module|package)|no module named|ERR_MODULE_NOT_FOUND/i,
    "A program or a dependency seems to be missing. Install it in your checkout, whose ignored files are copied into each worktree, or give --install COMMAND.",
  ],
  [
    /\.env\b|environment variable|credential|api.?key|secret|token/i,
    "It may need a secret. Files such as .env are copied only if .worktreeinclude names them.",
  ],
  [/ECONNREFUSED|connection refused|could not connect/i, "It may need a service that is not running."],
];

type RunOutcome = Pick<RunRecord, "state" | "error" | "cause">;

/** Sets up an untouched worktree, and runs the command there if there is one. */
export type RunBaseline = (command: string | undefined, repository: Repository) => Promise<VerifyResult | undefined>;

/** A task's permission to start. */
interface Admission {
  /** How the command failed in an untouched worktree. Present until some task has passed. */
  baseline?: VerifyResult;
  /** Call it once, with the run's outcome if it has one. */
  end(record: RunOutcome | undefined): void;
}

/**
 * Halts a batch whose first several tasks all fail the verify command. Until one has passed, only those few start,
 * unless the command passes in an untouched worktree. It may rightly fail there, since the task can be to make it pass.
 */
export class VerifyCheck {
  /** Why no more tasks may start. Its reason can follow "The batch halted, since". */
  halt: SubagentError | undefined;
  readonly #trials = new Map<string, Promise<Trial>>();

  /** Resolves to undefined if the task may not start, because the batch has halted or the signal has aborted. */
  async admit(
    { plan, keepGoing, retryFailed }: { plan: Plan } & Pick<BatchSettings, "keepGoing" | "retryFailed">,
    runBaseline: RunBaseline,
    signal: AbortSignal,
  ): Promise<Admission | undefined> {
    const { verify, verifyTimeoutMs, worktreeSetup } = plan.settings;
    if (!verify || keepGoing) return { end: ignore };
    const key = digest([verify, verifyTimeoutMs, worktreeSetup]);
    const opening = this.#trials.get(key) ?? this.#openTrial(verify, plan, runBaseline);
    this.#trials.set(key, opening);
    const trial = await opening;
    if (this.halt || signal.aborted) return undefined;
    const admission = await trial.admit({ isRetry: !!retryFailed }, signal);
    if (!admission) this.halt ??= trial.verdict;
    return admission;
  }

  async #openTrial(command: string, { repository, verification }: Plan, runBaseline: RunBaseline): Promise<Trial> {
    // Each row of a template is meant to start red, so a baseline would tell neither a broken command nor an idle task.
    const isTemplate = Object.keys(verification?.verifyVariables ?? {}).length > 0;
    try {
      const result = repository && (await runBaseline(isTemplate ? undefined : command, repository));
      const baseline = result?.trouble ? result : undefined;
      return new Trial({ command, baseline, isTemplate });
    } catch (error) {
      if (error instanceof SubagentError && error.code === "WORKTREE_FAILED")
        this.halt = new SubagentError("WORKTREE_FAILED", `no worktree can be set up: ${error.reason}`);
      // Any other failure says nothing about the command, so the tasks go ahead.
      return new Trial({ command, baseline: undefined, isTemplate });
    }
  }
}

interface TriedCommand {
  command: string;
  /** Present if it fails in an untouched worktree. */
  baseline: VerifyResult | undefined;
  isTemplate: boolean;
}

/** The first few tasks under one command. */
class Trial {
  /** Present once they have shown that the batch should halt. */
  verdict: SubagentError | undefined;
  readonly #tried: TriedCommand;
  readonly #tasks = new PQueue();
  /** Whether a task has shown that the command is not at fault. */
  #isCleared = false;
  /** How many tasks count: those that have failed, and those that are running in the other places. */
  #counted = 0;
  #failures = 0;
  #likeBaseline = 0;

  constructor(tried: TriedCommand) {
    this.#tried = tried;
    this.#tasks.concurrency = this.#room();
  }

  async admit({ isRetry }: { isRetry: boolean }, signal: AbortSignal): Promise<Admission | undefined> {
    const release = await acquire(this.#tasks, signal);
    if (!release || this.verdict) {
      release?.();
      return undefined;
    }
    // Only the first to start count. The first to end may all be failures merely because those are quicker.
    const counts = this.#counted < MOST_FAILURES;
    if (counts) this.#counted++;
    const end = (outcome: RunOutcome | undefined): void => {
      const hasFailed = outcome?.error?.code === "VERIFY_FAILED";
      // Tasks that are retried were chosen for having failed, so only a failure like the baseline's says anything.
      const isOwnFailureAgain = isRetry && hasFailed && outcome.cause !== "baseline";
      if (outcome?.state === "completed" || isOwnFailureAgain) this.#clear();
      else if (counts && hasFailed) this.#countFailure(outcome);
      // A task that never got as far as the command proves nothing, and another takes its place.
      else if (counts) this.#counted--;
      this.#tasks.concurrency = this.#room();
      release();
    };
    return { baseline: this.#isCleared ? undefined : this.#tried.baseline, end };
  }

  #clear(): void {
    this.#isCleared = true;
    this.verdict = undefined;
  }

  #countFailure({ cause, error }: RunOutcome): void {
    if (this.#isCleared) return;
    const { command, baseline } = this.#tried;
    this.#failures++;
    if (cause === "baseline") this.#likeBaseline++;
    if (baseline && this.#likeBaseline === MOST_LIKE_BASELINE) this.verdict = brokenCommand(command, baseline);
    else if (this.#failures === MOST_FAILURES) this.verdict = nonePassed(this.#tried, error?.message ?? "");
  }

  /** How many tasks may run at once: no more than it would take to halt the batch. */
  #room(): number {
    const { baseline, isTemplate } = this.#tried;
    if (this.#isCleared || this.verdict || !(baseline || isTemplate)) return Number.POSITIVE_INFINITY;
    const untilHalt = MOST_FAILURES - this.#failures;
    return baseline ? Math.min(untilHalt, MOST_LIKE_BASELINE - this.#likeBaseline) : untilHalt;
  }
}

function nonePassed({ isTemplate }: TriedCommand, lastFailure: string): SubagentError {
  const lines = [
    `its first ${MOST_FAILURES} tasks all failed the verify command.`,
    isTemplate ? "Try it by hand on a file that is as it should be." : PER_FILE,
    remedyFor(lastFailure),
    "Run the batch with another command, and those tasks' edits are verified without asking the model. If the command is right, add --keep-going.",
  ];
  return new SubagentError("VERIFY_FAILED", `${lines.filter(Boolean).join(" ")}\nThe last of them: ${lastFailure}`);
}

function remedyFor(failure: string): string | undefined {
  return REMEDIES.find(([symptom]) => symptom.test(failure))?.[1];
}

function brokenCommand(command: string, { trouble, output }: VerifyResult): SubagentError {
  const said = outputTail(output);
  const remedy =
    remedyFor(`${trouble}\n${said}`) ?? "Check that it passes in your checkout, and that what it needs is there.";
  const lines = [
    `the verify command, ${clip(command)}, ${trouble} in an untouched worktree, and ${MOST_LIKE_BASELINE} tasks failed it in the same way.`,
    remedy,
    PER_FILE,
    "Then run the batch again: those tasks' edits are verified without asking the model. If the command is right, add --keep-going.",
  ];
  return new SubagentError("VERIFY_FAILED", lines.join(" ") + (said && `\nIts output ended:\n${said}`));
}
