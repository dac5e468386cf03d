// Finds a verify command that no task can pass, before the whole batch is paid for.

import { randomUUID } from "node:crypto";
import * as v from "valibot";
import type { Plan } from "../config/plan.ts";
import { Baseline } from "../domain/baseline.ts";
import type { Services } from "../domain/parent.ts";
import { needsAttention, type RunRecord } from "../domain/record.ts";
import type { Manager } from "../runs/manager.ts";
import { onAbort } from "../shared/async.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import { Turnstile } from "../shared/semaphore.ts";
import { plain } from "../text/plain.ts";
import { clip } from "../text/wording.ts";
import { type BatchSettings, digest } from "./task.ts";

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

/** A task's permission to start. */
export interface Admission {
  /** Present while the command is in doubt. The task's plan needs it. */
  baseline?: Baseline;
  /** Call it once, with the run's last record if there is one. */
  end(record: RunRecord | undefined): void;
}

interface Dependencies {
  manager: Manager;
  services: Services;
  runsPerWorker: number;
  /** The run that only verifies belongs to this batch. */
  batchId: string;
}

/**
 * Runs each verify command once in an untouched worktree. It may rightly fail there, since the task can be to make it
 * pass. Then only a few tasks start, and the batch halts if they all fail in that same way.
 */
export class VerifyCheck {
  /** Why no more tasks may start. Its reason can follow "The batch halted, since". */
  halt: SubagentError | undefined;
  readonly #dependencies: Dependencies;
  readonly #trials = new Map<string, Promise<Trial | undefined>>();

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
  }

  /** Resolves to undefined if the task may not start, because the batch has halted or the signal has aborted. */
  async admit(
    plan: Plan,
    signal: AbortSignal,
    { keepGoing }: Pick<BatchSettings, "keepGoing">,
  ): Promise<Admission | undefined> {
    const { verify, verifyTimeoutMs, worktreeSetup } = plan.settings;
    if (!verify || !plan.repository || keepGoing) return { end: ignore };
    const key = digest([verify, verifyTimeoutMs, worktreeSetup]);
    if (!this.#trials.has(key)) this.#trials.set(key, this.#startTrial(plan, signal));
    const trial = await this.#trials.get(key);
    if (this.halt || signal.aborted) return undefined;
    if (!trial) return { end: ignore };
    const admission = await trial.admit(signal);
    if (!admission && trial.hasFailed) this.halt ??= brokenCommand(verify, trial.baseline);
    return admission;
  }

  /** Resolves to undefined if the command needs no trial. */
  async #startTrial(plan: Plan, signal: AbortSignal): Promise<Trial | undefined> {
    const { manager, services, runsPerWorker, batchId } = this.#dependencies;
    const request = { prompt: plan.request.prompt, label: "verify an untouched worktree", worktree: "untouched" };
    const origin = { isBaseline: true, batch: { id: batchId, runId: randomUUID(), runsPerWorker } };
    const { id } = await manager.execute({ ...plan, request, origin }, services);
    const { state, value, error } = await manager
      .wait(id)
      .finally(onAbort(signal, () => manager.stop(id).catch(ignore)));
    const { record } = await manager.find(id);
    if (!needsAttention(record) && !record.changes) await manager.store.remove(record);
    if (error?.code === "WORKTREE_FAILED")
      this.halt = new SubagentError("WORKTREE_FAILED", `no worktree can be set up: ${error.message}`);
    // Any other trouble is not the command's, and the tasks will show whether it lasts.
    const baseline = state === "completed" ? v.parse(Baseline, value) : undefined;
    return baseline?.trouble ? new Trial(baseline) : undefined;
  }
}

/** The first few tasks under a command that fails in an untouched worktree. */
class Trial {
  readonly baseline: Baseline;
  #sameFailures = 0;
  #hasPassed = false;
  readonly #tasks: Turnstile = new Turnstile(
    () => this.#hasPassed || this.hasFailed || this.#tasks.inside + this.#sameFailures < TRIAL_TASKS,
  );

  constructor(baseline: Baseline) {
    this.baseline = baseline;
  }

  get hasFailed(): boolean {
    return this.#sameFailures === TRIAL_TASKS;
  }

  async admit(signal: AbortSignal): Promise<Admission | undefined> {
    if (!(await this.#tasks.enter(signal)) || this.hasFailed) return undefined;
    return { baseline: this.#hasPassed ? undefined : this.baseline, end: (record) => this.#end(record) };
  }

  /** A task that never got as far as the command proves nothing, and another takes its place. */
  #end(record: RunRecord | undefined): void {
    if (record?.cause === "baseline") this.#sameFailures++;
    else if (record?.state === "completed" || record?.error?.code === "VERIFY_FAILED") this.#hasPassed = true;
    this.#tasks.leave();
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
