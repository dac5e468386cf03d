import { availableParallelism } from "node:os";
import PQueue from "p-queue";
import type { CommandResult } from "../../protocol/messages.ts";
import type { Ending } from "../../protocol/outcome.ts";
import type { Baseline } from "../domain/baseline.ts";
import type { Checkout, FileSnapshot } from "../domain/checkout.ts";
import { poll, unlessAborted } from "../shared/async.ts";
import { Ended, endings } from "../shared/endings.ts";
import { ignore, messageOf } from "../shared/errors.ts";
import { acquire } from "../shared/semaphore.ts";
import type { RunStore } from "../store/run-store.ts";
import { oneLine, plain } from "../text/plain.ts";
import { clip } from "../text/wording.ts";
import { Redirects } from "../worktrees/redirects.ts";
import { signatureOf } from "./failure-signature.ts";
import type { Run } from "./run.ts";

const DEFAULT_ROUNDS = 2;
const DEFAULT_TIMEOUT_MS = 10 * 60_000;
/** A command has a limit of its own, so its silence is no stall. */
const HEARTBEAT_MS = 30_000;

const cores = new PQueue({ concurrency: availableParallelism() });

/** Resolves when the command has exited, and what it started has been ended. */
type Execute = (command: string, timeoutMs: number) => Promise<CommandResult>;

/** What the model has to mend, or the run's ending. Undefined if the command passed, or the attempt ended first. */
type VerifyFailure = string | Ending | undefined;

/** The test gate, for one attempt. */
export class Verifier {
  readonly #run: Run;
  readonly #store: RunStore;
  readonly #execute: Execute;
  readonly #signal: AbortSignal;
  #checking: Promise<unknown> | undefined;
  #heldMs = 0;
  #heldSince: number | undefined;

  constructor(run: Run, store: RunStore, execute: Execute, signal: AbortSignal) {
    this.#run = run;
    this.#store = store;
    this.#execute = execute;
    this.#signal = signal;
  }

  /** How long it has waited for a core. It does not count towards a timeout. */
  get heldMs(): number {
    return this.#heldMs + (this.#heldSince === undefined ? 0 : performance.now() - this.#heldSince);
  }

  async check(command: string, answer: unknown): Promise<VerifyFailure> {
    const run = this.#run;
    // Whatever ends the run from here on, its answer is not lost.
    run.setPartial(typeof answer === "string" ? answer : JSON.stringify(answer));
    const checking = this.#inTurn(command);
    this.#checking = checking.catch(ignore);
    const result = await checking;
    const { isBaseline, baseline } = run.plan.options;
    if (result && isBaseline) return endings.answered({ ...result, signature: signatureOf(result) } satisfies Baseline);
    if (!result?.trouble) return undefined;
    const { trouble, output } = result;
    const said = plain(output).trim();
    const cause = baseline?.signature === signatureOf(result) ? "baseline" : undefined;
    const rounds = run.plan.settings.verifyRounds ?? DEFAULT_ROUNDS;
    if ((run.record.verifyRoundsUsed ?? 0) >= rounds || (cause && baseline?.isFinal))
      return endings.unverified(clip(command), trouble, rounds, said, cause);
    run.spendVerifyRound();
    return [
      `Your work is not done: the command that checks it ${trouble}. Mend the cause, leave the check as strict as it is, and give your whole answer again.`,
      `Command: ${command}`,
      `Output:\n${said || "(none)"}`,
    ].join("\n\n");
  }

  /** Call it once the attempt's commands have ended, for a check that was cut short. */
  async close(): Promise<void> {
    await this.#checking;
    await this.#rewind().catch(ignore);
  }

  async #inTurn(command: string): Promise<CommandResult | undefined> {
    const run = this.#run;
    let detail = "waiting for a core";
    const show = async (): Promise<void> => run.setActivity({ kind: "tool", text: "verify", detail });
    const stopShowing = poll(HEARTBEAT_MS, show);
    show();
    this.#heldSince = performance.now();
    const releaseCore = await acquire(cores, this.#signal);
    [this.#heldMs, this.#heldSince] = [this.heldMs, undefined];
    try {
      if (!releaseCore) return undefined;
      detail = clip(oneLine(command), 80);
      show();
      await this.#mark();
      if (this.#signal.aborted) return undefined;
      const timeoutMs = run.plan.settings.verifyTimeoutMs ?? DEFAULT_TIMEOUT_MS;
      const [redirected, startedAt] = [await this.#redirect(command), Date.now()];
      const result = await unlessAborted(this.#signal, this.#execute(redirected, timeoutMs));
      await this.#noteTime(startedAt);
      if (result) await this.#rewind();
      return result;
    } finally {
      releaseCore?.();
      stopShowing();
      run.showTool();
    }
  }

  /** In a worktree, neither the command nor a link that the agent made may lead to the user's code. */
  async #redirect(command: string): Promise<string> {
    const { checkout } = this.#run;
    if (!checkout) return command;
    const { redirectToWorktree } = await import("../worktrees/set-up.ts");
    await redirectToWorktree(checkout, this.#signal).catch((error) => {
      throw new Ended(endings.noWorktree(`The verify command would test your checkout's code. ${messageOf(error)}`));
    });
    return new Redirects(checkout.redirects ?? []).text(command);
  }

  async #noteTime(startedAt: number): Promise<void> {
    const { checkout } = this.#run.record;
    if (!checkout) return;
    const { commandTime } = await import("../worktrees/ignored-output.ts");
    this.#run.setCheckout({ ...checkout, commandTimes: [...(checkout.commandTimes ?? []), commandTime(startedAt)] });
  }

  /** Only a run's own worktree is ever rewound. Anywhere else, somebody may be editing meanwhile. */
  async #mark(): Promise<void> {
    const { checkout } = this.#run.record;
    if (!checkout) return;
    const { mark } = await import("../worktrees/rewind.ts");
    await this.#saveSnapshot(await mark(checkout).catch((error) => this.#warn(error)));
  }

  async #rewind(): Promise<void> {
    const { checkout } = this.#run.record;
    if (!checkout?.beforeVerify) return;
    const { rewind } = await import("../worktrees/rewind.ts");
    await rewind(checkout, checkout.beforeVerify).catch((error) => this.#warn(error));
    await this.#saveSnapshot(undefined);
  }

  /** Before anything else changes a file: a manager that finds the mark takes back all that came after it. */
  async #saveSnapshot(beforeVerify: FileSnapshot | undefined): Promise<void> {
    const run = this.#run;
    run.setCheckout({ ...(run.record.checkout as Checkout), beforeVerify });
    if (!run.ending.isDecided) await this.#store.save({ record: run.record });
  }

  #warn(error: unknown): undefined {
    this.#run.warn(`Files that the verify command wrote may be among the changes: ${messageOf(error)}.`);
  }
}
