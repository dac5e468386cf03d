import { statfs } from "node:fs/promises";
import { posix } from "node:path";
import type { CommandResult } from "../../../protocol/messages.ts";
import type { Ending } from "../../../protocol/outcome.ts";
import { outsideScopes, scopesOf } from "../../config/scope.ts";
import type { FileSnapshot, Worktree } from "../../domain/changes/worktree.ts";
import { shownCommand, verifyWritesWarning } from "../../domain/verify-command.ts";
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
import { cores, DEFAULT_VERIFY_TIMEOUT_MS } from "./verify-limits.ts";
import { verifyVariablesOf } from "./verify-variables.ts";

const DEFAULT_ROUNDS = 2;
/** How often to report activity. The verify command has its own timeout, so a silent one must not look stalled. */
const HEARTBEAT_MS = 30_000;

const MOST_FILES_SHOWN = 50;
const FULL_DISK_BYTES = 2 ** 20;

/** Resolves when the command has exited and any processes that it left have been ended. */
type Execute = (command: string, timeoutMs: number, variables: Record<string, string>) => Promise<CommandResult>;

/** What the model must fix, or the run's ending. Undefined if the command passed or the attempt ended. */
type VerifyFailure = string | Ending | undefined;

/** Checks the scope and runs the verify command, for one attempt. */
export class Verifier {
  readonly #run: Run;
  readonly #store: RunStore;
  readonly #sdk: Sdk;
  readonly #timeout: AttemptTimeout;
  readonly #execute: Execute;
  readonly #signal: AbortSignal;
  #checking: Promise<unknown> | undefined;

  constructor(
    run: Run,
    { store, sdk }: { store: RunStore; sdk: Sdk },
    timeout: AttemptTimeout,
    execute: Execute,
    signal: AbortSignal,
  ) {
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

  async check(answer: unknown): Promise<VerifyFailure> {
    const run = this.#run;
    // Keep the answer as partial output, so that it survives if the run ends during verification.
    run.setPartial(typeof answer === "string" ? answer : JSON.stringify(answer));
    const checking = this.#check();
    this.#checking = checking.catch(ignore);
    return checking;
  }

  async #check(): Promise<VerifyFailure> {
    const { plan, checkout: worktree } = this.#run;
    const { verify } = plan.settings;
    if (worktree && scopesOf(plan).length > 0) {
      const { workSoFar } = await import("../../worktrees/save/work-so-far.ts");
      const work = await workSoFar(worktree);
      if (this.#signal.aborted) return undefined;
      const failure = this.#checkScope(work);
      if (failure) return failure;
    } else if (this.#run.record.checkout) this.#run.setVerifyOutput("");
    return verify && this.#checkCommand(verify);
  }

  #checkScope({ base, paths, installed }: WorkSoFar): VerifyFailure {
    const run = this.#run;
    // In its parent's worktree, the changes are not this run's.
    if (!run.record.checkout) return undefined;
    const { prefix } = run.record.checkout;
    const scopes = scopesOf(run.plan);
    const outside = outsideScopes(paths, scopes, prefix).filter((path) => !installed.includes(path));
    run.setVerifyOutput("");
    if (outside.length === 0) return undefined;
    const files = outside.slice(0, MOST_FILES_SHOWN).map((path) => oneLine(posix.relative(`/${prefix}`, `/${path}`)));
    if (outside.length > files.length) files.push(`and ${outside.length - files.length} more`);
    const scope = clip(oneLine(scopes.map((globs) => globs.join(",")).join(" and also ")), 2000);
    const problem = [`Scope: ${scope}`, "Outside it:", ...files].join("\n").toWellFormed();
    run.setVerifyOutput(problem);
    if (!this.#hasRoundLeft) return endings.outOfScope(problem, this.#rounds);
    run.spendVerifyRound();
    return [
      `Your work is not done: you changed files outside your task's scope. Delete those that you added, restore the others as they are in commit ${base}, and give your whole answer again.`,
      problem,
    ].join("\n\n");
  }

  get #rounds(): number {
    return this.#run.plan.settings.verifyRounds ?? DEFAULT_ROUNDS;
  }

  get #hasRoundLeft(): boolean {
    return (this.#run.record.verifyRoundsUsed ?? 0) < this.#rounds;
  }

  async #checkCommand(command: string): Promise<VerifyFailure> {
    const run = this.#run;
    const shown = shownCommand(command, run.plan.verification?.verifyVariables);
    const result = await this.#runOnFreeCore(command, shown);
    const { baseline } = run.plan.options;
    if (!result) return undefined;
    const { trouble } = result;
    const plainOutput = plain(result.output).trim();
    run.setVerifyOutput(plainOutput);
    if (!trouble) return undefined;
    if (await isDiskFull(run.cwd)) return endings.diskFull();

    const cause = baseline?.signature === signatureOf(result) ? "baseline" : undefined;
    if (!this.#hasRoundLeft || (cause && baseline?.isFinal))
      return endings.unverified(clip(shown), trouble, this.#rounds, plainOutput, cause);
    run.spendVerifyRound();
    return [
      `Your work is not done: the command that checks it ${trouble}. Mend the cause, leave the check as strict as it is, and give your whole answer again.`,
      `Command: ${shown}`,
      `Output:\n${plainOutput || "(none)"}`,
    ].join("\n\n");
  }

  /** Undoes the writes of an interrupted verify command. Call it once the attempt's commands have ended. */
  async close(): Promise<void> {
    await this.#checking;
    await this.#restoreSnapshot().catch(ignore);
  }

  async #runOnFreeCore(command: string, shown: string): Promise<CommandResult | undefined> {
    const run = this.#run;
    let detail = "waiting for a core";
    const show = async (): Promise<void> => run.setActivity({ kind: "tool", text: "verify", detail });
    const stopShowing = poll(HEARTBEAT_MS, show);
    show();
    const releaseCore = await acquire(cores, this.#signal).finally(this.#timeout.pause());
    try {
      if (!releaseCore) return undefined;
      detail = clip(oneLine(shown), 80);
      show();
      const work = await this.#workIn(await this.#takeSnapshot());
      if (this.#signal.aborted) return undefined;
      const timeoutMs = run.plan.settings.verifyTimeoutMs ?? DEFAULT_VERIFY_TIMEOUT_MS;
      const startedAt = Date.now();
      const installed = await this.#installDependencies(timeoutMs);
      if (this.#signal.aborted) return undefined;
      const variables = await verifyVariablesOf(run.plan, run.checkout, work);
      const result =
        installed.failure ??
        (await unlessAborted(this.#signal, this.#execute(await this.#redirect(command), timeoutMs, variables)));
      await this.#recordCommandTime(startedAt);
      if (result) {
        await this.#restoreSnapshot();
        await installed.keepLockfiles?.();
      }
      return result;
    } finally {
      releaseCore?.();
      stopShowing();
      run.showTool();
    }
  }

  async #installDependencies(timeoutMs: number): Promise<Installed> {
    if (!this.#run.record.checkout?.packages) return {};
    const { installBeforeVerify } = await import("./install-before-verify.ts");
    return installBeforeVerify(this.#run, this.#sdk, timeoutMs, this.#signal);
  }

  /** Redirects paths in the command, and links that the agent made, from the user's checkout to the worktree. */
  async #redirect(command: string): Promise<string> {
    const { checkout: worktree } = this.#run;
    if (!worktree) return command;
    const { redirectToWorktree } = await import("../../worktrees/create/set-up.ts");
    await redirectToWorktree(worktree, this.#signal).catch((error) => {
      throw new Ended(endings.noWorktree(`The verify command would test your checkout's code. ${messageOf(error)}`));
    });
    return new Redirects(worktree.redirects ?? []).text(command);
  }

  async #recordCommandTime(startedAt: number): Promise<void> {
    const { checkout: worktree } = this.#run.record;
    if (!worktree) return;
    const { commandTime } = await import("../../worktrees/ignored/ignored-output.ts");
    this.#run.setWorktree({ ...worktree, commandTimes: [...(worktree.commandTimes ?? []), commandTime(startedAt)] });
  }

  /** Only a run's own worktree is snapshotted and restored. Elsewhere, someone else may be editing files. */
  async #takeSnapshot(): Promise<FileSnapshot | undefined> {
    const { checkout: worktree } = this.#run.record;
    if (!worktree) return undefined;
    const { snapshotFiles } = await import("../../worktrees/save/rewind.ts");
    const snapshot = await snapshotFiles(worktree).catch((error) => this.#warn(error));
    await this.#saveSnapshot(snapshot);
    return snapshot;
  }

  async #workIn(snapshot: FileSnapshot | undefined): Promise<WorkSoFar | undefined> {
    const { checkout: worktree } = this.#run;
    if (!worktree) return undefined;
    const { workInSnapshot, workSoFar } = await import("../../worktrees/save/work-so-far.ts");
    return snapshot ? workInSnapshot(worktree, snapshot) : workSoFar(worktree);
  }

  async #restoreSnapshot(): Promise<void> {
    const { checkout: worktree } = this.#run.record;
    if (!worktree?.beforeVerify) return;
    const { rewind } = await import("../../worktrees/save/rewind.ts");
    await rewind(worktree, worktree.beforeVerify).catch((error) => this.#warn(error));
    await this.#saveSnapshot(undefined);
  }

  /** Await this before any file changes: crash recovery undoes everything after the stored snapshot. */
  async #saveSnapshot(beforeVerify: FileSnapshot | undefined): Promise<void> {
    const run = this.#run;
    run.setWorktree({ ...(run.record.checkout as Worktree), beforeVerify });
    if (!run.ending.isDecided) await this.#store.save({ record: run.record });
  }

  #warn(error: unknown): undefined {
    this.#run.warn(verifyWritesWarning(error));
  }
}

/** No repair round can fix a full disk. A file system that reports no size at all does not count as full. */
async function isDiskFull(path: string): Promise<boolean> {
  const disk = await statfs(path).catch(ignore);
  return !!disk && disk.blocks > 0 && disk.bavail * disk.bsize < FULL_DISK_BYTES;
}
