// Finds a verify command that no task can pass, before the whole batch is paid for.

import PQueue from "p-queue";
import type { Plan } from "../config/plan.ts";
import type { Baseline } from "../domain/baseline.ts";
import type { Repository } from "../domain/checkout.ts";
import type { RunRecord } from "../domain/record.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import { acquire } from "../shared/semaphore.ts";
import { plain } from "../text/plain.ts";
import { clip } from "../text/wording.ts";
import { digest } from "./task.ts";

/** How many tasks may try a command that fails in an untouched worktree. */
const TRIAL_TASKS = 3;
const OUTPUT_SHOWN = 1500;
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

/** Runs the command in an untouched worktree. */
export type RunBaseline = (command: string, repository: Repository) => Promise<Baseline>;

/** A task's permission to start. */
export interface Admission {
  /** How the command failed in an untouched worktree. Present until some task has got a different result. */
  baseline?: Baseline;
  /** Call it once, with the run's outcome if it has one. */
  end(record: RunOutcome | undefined): void;
}

/**
 * Runs each verify command once in an untouched worktree. It may rightly fail there, since the task can be to make it
 * pass. Then only a few tasks start, and the batch halts if they all fail in that same way.
 */
export class VerifyCheck {
  /** Why no more tasks may start. Its reason can follow "The batch halted, since". */
  halt: SubagentError | undefined;
  readonly #trials = new Map<string, Promise<Trial | undefined>>();

  /**
   * Resolves to undefined if the task may not start, because the batch has halted or the signal has aborted. Without a
   * plan, it is not checked.
   */
  async admit(plan: Plan | undefined, runBaseline: RunBaseline, signal: AbortSignal): Promise<Admission | undefined> {
    const { verify, verifyTimeoutMs, worktreeSetup } = plan?.settings ?? {};
    if (!verify || !plan?.repository) return { end: ignore };
    const key = digest([verify, verifyTimeoutMs, worktreeSetup]);
    if (!this.#trials.has(key)) this.#trials.set(key, this.#trialAfter(runBaseline(verify, plan.repository)));
    const trial = await this.#trials.get(key);
    if (this.halt || signal.aborted) return undefined;
    if (!trial) return { end: ignore };
    const admission = await trial.admit(signal);
    if (!admission && trial.hasFailed) this.halt ??= brokenCommand(verify, trial.baseline);
    return admission;
  }

  /** Undefined if the command needs no trial. */
  async #trialAfter(running: Promise<Baseline>): Promise<Trial | undefined> {
    try {
      const baseline = await running;
      return baseline.trouble ? new Trial(baseline) : undefined;
    } catch (error) {
      if (error instanceof SubagentError && error.code === "WORKTREE_FAILED")
        this.halt = new SubagentError("WORKTREE_FAILED", `no worktree can be set up: ${error.reason}`);
      // Any other failure says nothing about the command, so the tasks go ahead.
      return undefined;
    }
  }
}

/** The first few tasks under a command that fails in an untouched worktree. */
class Trial {
  readonly baseline: Baseline;
  #sameFailures = 0;
  #hasPassed = false;
  readonly #tasks = new PQueue({ concurrency: TRIAL_TASKS });

  constructor(baseline: Baseline) {
    this.baseline = baseline;
  }

  get hasFailed(): boolean {
    return this.#sameFailures === TRIAL_TASKS;
  }

  async admit(signal: AbortSignal): Promise<Admission | undefined> {
    const release = await acquire(this.#tasks, signal);
    if (!release || this.hasFailed) return void release?.();
    const end = (outcome: RunOutcome | undefined): void => {
      this.#count(outcome);
      release();
    };
    return { baseline: this.#hasPassed ? undefined : this.baseline, end };
  }

  /** A task that never got as far as the command proves nothing, and another takes its place. */
  #count(outcome: RunOutcome | undefined): void {
    if (outcome?.cause === "baseline") this.#sameFailures++;
    else if (outcome?.state === "completed" || outcome?.error?.code === "VERIFY_FAILED") this.#hasPassed = true;
    const isDecided = this.#hasPassed || this.hasFailed;
    this.#tasks.concurrency = isDecided ? Number.POSITIVE_INFINITY : TRIAL_TASKS - this.#sameFailures;
  }
}

function brokenCommand(command: string, { trouble, output }: Baseline): SubagentError {
  const said = plain(output).trim().slice(-OUTPUT_SHOWN).toWellFormed();
  const [, remedy = "Check that it passes in your checkout, and that what it needs is there."] =
    REMEDIES.find(([symptom]) => symptom.test(`${trouble}\n${said}`)) ?? [];
  const lines = [
    `the verify command, ${clip(command)}, ${trouble} in an untouched worktree, and ${TRIAL_TASKS} tasks failed it in the same way.`,
    remedy,
    "Then run the batch again: those tasks' edits are verified without asking the model. If the command is right, add --keep-going.",
  ];
  return new SubagentError("VERIFY_FAILED", lines.join(" ") + (said && `\nIts output ended:\n${said}`));
}
