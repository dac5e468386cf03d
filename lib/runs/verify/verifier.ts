import { statfs } from "node:fs/promises";
import type { CommandResult, VerifyCall } from "../../../protocol/messages.ts";
import type { Ending } from "../../../protocol/outcome.ts";
import { scopesOf } from "../../config/scope.ts";
import type { FileSnapshot } from "../../domain/changes/worktree.ts";
import { shownCommand } from "../../domain/verify-command.ts";
import { poll, unlessAborted } from "../../shared/async.ts";
import { Ended, endings } from "../../shared/endings.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import type { Sdk } from "../../shared/pi/sdk.ts";
import { acquire } from "../../shared/semaphore.ts";
import { oneLine, plain } from "../../shared/text/plain.ts";
import { clip } from "../../shared/text/wording.ts";
import type { RunStore } from "../../store/run-store.ts";
import { Redirects } from "../../worktrees/redirects.ts";
import type { WorkSoFar } from "../../worktrees/save/work-so-far.ts";
import type { AttemptTimeout } from "../attempt/timeout.ts";
import type { Run } from "../run.ts";
import { signatureOf } from "./failure-signature.ts";
import type { Installed } from "./install-before-verify.ts";
import { scopeProblem } from "./scope-check.ts";
import { cores, DEFAULT_VERIFY_TIMEOUT_MS } from "./verify-limits.ts";
import { restoreSnapshot, takeSnapshot } from "./verify-snapshot.ts";
import { verifyVariablesOf } from "./verify-variables.ts";

const DEFAULT_ROUNDS = 2;
/** How often to report activity. The verify command has its own timeout, so a silent one must not look stalled. */
const HEARTBEAT_MS = 30_000;
const FULL_DISK_BYTES = 2 ** 20;

interface VerifierContext {
  store: RunStore;
  sdk: Sdk;
  timeout: AttemptTimeout;
  /** Resolves when the command has exited and any processes that it left have been ended. */
  execute(call: VerifyCall): Promise<CommandResult>;
  /** Aborts when the attempt ends. */
  signal: AbortSignal;
}

type Check =
  | { type: "passed" }
  /** The attempt ended first. */
  | { type: "interrupted" }
  /** The model gets another round, and `prompt` tells it what to mend. */
  | { type: "repair"; prompt: string }
  | { type: "failed"; ending: Ending };

/** Checks the scope and runs the verify command, for one attempt. */
export class Verifier {
  readonly #run: Run;
  readonly #store: RunStore;
  readonly #sdk: Sdk;
  readonly #timeout: AttemptTimeout;
  readonly #execute: VerifierContext["execute"];
  readonly #signal: AbortSignal;
  #checking: Promise<Check> | undefined;

  constructor(run: Run, { store, sdk, timeout, execute, signal }: VerifierContext) {
    this.#run = run;
    this.#store = store;
    this.#sdk = sdk;
    this.#timeout = timeout;
    this.#execute = execute;
    this.#signal = signal;
  }

  get hasChecks(): boolean {
    const { plan, record } = this.#run;
    return !!plan.settings.verify || (!!record.checkout && scopesOf(plan).length > 0);
  }

  /** Never rejects: an error fails the check. */
  check(answer: unknown): Promise<Check> {
    this.#checking = this.#check(answer).catch((error) => ({
      type: "failed",
      ending: endings.threw(error, "INTERNAL_ERROR"),
    }));
    return this.#checking;
  }

  /** Undoes the writes of an interrupted verify command. Call it once the attempt's commands have ended. */
  async close(): Promise<void> {
    await this.#checking;
    await restoreSnapshot(this.#run, this.#store).catch((error) => this.#run.warnOfFailedSave(error));
  }

  async #check(answer: unknown): Promise<Check> {
    const run = this.#run;
    // Keep the answer as partial output, so that it survives if the run ends during verification.
    run.setPartial(typeof answer === "string" ? answer : JSON.stringify(answer));
    const scope = await this.#checkScope();
    const { verify } = run.plan.settings;
    return scope.type === "passed" && verify ? this.#checkCommand(verify) : scope;
  }

  async #checkScope(): Promise<Check> {
    const run = this.#run;
    const worktree = run.record.checkout;
    // In its parent's worktree, the changes are not this run's.
    if (!worktree) return { type: "passed" };
    const scopes = scopesOf(run.plan);
    if (scopes.length === 0) {
      run.setVerifyOutput("");
      return { type: "passed" };
    }
    const { workSoFar } = await import("../../worktrees/save/work-so-far.ts");
    const work = await workSoFar(worktree);
    if (this.#signal.aborted) return { type: "interrupted" };
    const problem = scopeProblem(work, scopes, worktree.prefix);
    run.setVerifyOutput(problem ?? "");
    if (!problem) return { type: "passed" };
    if (!this.#hasRoundLeft) return { type: "failed", ending: endings.outOfScope(problem, this.#rounds) };
    return this.#askForRepair([
      `Your work is not done: you changed files outside your task's scope. Delete those that you added, restore the others as they are in commit ${work.base}, and give your whole answer again.`,
      problem,
    ]);
  }

  #askForRepair(paragraphs: string[]): Check {
    this.#run.spendVerifyRound();
    return { type: "repair", prompt: paragraphs.join("\n\n") };
  }

  get #rounds(): number {
    return this.#run.plan.settings.verifyRounds ?? DEFAULT_ROUNDS;
  }

  get #hasRoundLeft(): boolean {
    return (this.#run.record.verifyRoundsUsed ?? 0) < this.#rounds;
  }

  async #checkCommand(command: string): Promise<Check> {
    const run = this.#run;
    const shown = shownCommand(command, run.plan.verification?.verifyVariables);
    const result = await this.#runOnFreeCore(command, shown);
    const { baseline } = run.plan.options;
    if (!result) return { type: "interrupted" };
    const { trouble } = result;
    const plainOutput = plain(result.output).trim();
    run.setVerifyOutput(plainOutput);
    if (!trouble) return { type: "passed" };
    if (await isDiskFull(run.cwd)) return { type: "failed", ending: endings.diskFull() };

    const cause = baseline?.signature === signatureOf(result) ? "baseline" : undefined;
    const isBeyondRepair = cause === "baseline" && baseline?.isFinal;
    if (!this.#hasRoundLeft || isBeyondRepair)
      return { type: "failed", ending: endings.unverified(clip(shown), trouble, this.#rounds, plainOutput, cause) };
    return this.#askForRepair([
      `Your work is not done: the command that checks it ${trouble}. Mend the cause, leave the check as strict as it is, and give your whole answer again.`,
      `Command: ${shown}`,
      `Output:\n${plainOutput || "(none)"}`,
    ]);
  }

  /** Resolves to undefined if the attempt ends first. */
  async #runOnFreeCore(command: string, shown: string): Promise<CommandResult | undefined> {
    const run = this.#run;
    let detail = "waiting for a core";
    const show = async (): Promise<void> => run.activity.show({ kind: "tool", text: "verify", detail });
    const stopShowing = poll(HEARTBEAT_MS, show);
    show();
    const resumeTimeout = this.#timeout.pause();
    const releaseCore = await acquire(cores, this.#signal);
    resumeTimeout();
    try {
      if (!releaseCore) return undefined;
      detail = clip(oneLine(shown), 80);
      show();
      return await this.#runAndUndoWrites(command);
    } finally {
      releaseCore?.();
      stopShowing();
      run.activity.showTool();
    }
  }

  async #runAndUndoWrites(command: string): Promise<CommandResult | undefined> {
    const run = this.#run;
    const work = await this.#workIn(await takeSnapshot(run, this.#store));
    if (this.#signal.aborted) return undefined;
    const timeoutMs = run.plan.settings.verifyTimeoutMs ?? DEFAULT_VERIFY_TIMEOUT_MS;
    const startedAt = Date.now();
    const installed = await this.#installDependencies(timeoutMs);
    if (this.#signal.aborted) return undefined;
    const variables = await verifyVariablesOf(run.plan, run.worktree, work);
    let result = installed.failure;
    if (!result) {
      const call = { command: await this.#redirect(command), timeoutMs, variables };
      result = await unlessAborted(this.#signal, this.#execute(call));
    }
    await this.#recordCommandTime(startedAt);
    // An interrupted command may still be writing, so `close` undoes its writes.
    if (!result) return undefined;
    await restoreSnapshot(run, this.#store);
    await installed.keepLockfiles?.();
    return result;
  }

  async #installDependencies(timeoutMs: number): Promise<Installed> {
    const worktree = this.#run.record.checkout;
    if (!worktree?.packages) return {};
    const { installBeforeVerify } = await import("./install-before-verify.ts");
    return installBeforeVerify(this.#run, worktree, { sdk: this.#sdk, timeoutMs, ending: this.#signal });
  }

  /** Redirects paths in the command, and links that the agent made, from the user's checkout to the worktree. */
  async #redirect(command: string): Promise<string> {
    const { worktree } = this.#run;
    if (!worktree) return command;
    const { redirectToWorktree } = await import("../../worktrees/create/set-up.ts");
    await redirectToWorktree(worktree, this.#signal).catch((error) => {
      throw new Ended(endings.noWorktree(`The verify command would test your checkout's code. ${messageOf(error)}`));
    });
    return new Redirects(worktree.redirects ?? []).text(command);
  }

  async #recordCommandTime(startedAt: number): Promise<void> {
    const worktree = this.#run.record.checkout;
    if (!worktree) return;
    const { commandTime } = await import("../../worktrees/ignored/ignored-output.ts");
    this.#run.setWorktree({ ...worktree, commandTimes: [...(worktree.commandTimes ?? []), commandTime(startedAt)] });
  }

  async #workIn(snapshot: FileSnapshot | undefined): Promise<WorkSoFar | undefined> {
    const { worktree } = this.#run;
    if (!worktree) return undefined;
    const { workInSnapshot, workSoFar } = await import("../../worktrees/save/work-so-far.ts");
    return snapshot ? workInSnapshot(worktree, snapshot) : workSoFar(worktree);
  }
}

/** No repair round can fix a full disk. A file system that cannot tell its size does not count as full. */
async function isDiskFull(path: string): Promise<boolean> {
  const disk = await statfs(path).catch(ignore);
  return !!disk && disk.blocks > 0 && disk.bavail * disk.bsize < FULL_DISK_BYTES;
}
