import { availableParallelism } from "node:os";
import { endings, type Failed } from "../../protocol/endings.ts";
import { ignore, messageOf } from "../../protocol/errors.ts";
import type { CommandResult } from "../../protocol/messages.ts";
import { Turnstile } from "../../protocol/turnstile.ts";
import { poll, unlessAborted } from "../../protocol/waiting.ts";
import type { Archive } from "../archive/archive.ts";
import type { Checkout, Moment } from "../shapes/checkout.ts";
import { oneLine, plain } from "../text/plain.ts";
import { clip } from "../text/wording.ts";
import type { Run } from "./run.ts";

const DEFAULT_ROUNDS = 2;
const DEFAULT_TIMEOUT_MS = 10 * 60_000;
/** A command has a limit of its own, so its silence is no stall. */
const HEARTBEAT_MS = 30_000;

const cores: Turnstile = new Turnstile(() => cores.inside < availableParallelism());

/** Resolves when the command has exited, and what it started has been ended. */
type Execute = (command: string, timeoutMs: number) => Promise<CommandResult>;

/** What the model has to mend, or the run's ending. Undefined if the command passed, or the attempt ended first. */
type Objection = string | Failed | undefined;

/** The test gate, for one attempt. */
export class Verifier {
  readonly #run: Run;
  readonly #archive: Archive;
  readonly #execute: Execute;
  readonly #signal: AbortSignal;
  #checking: Promise<unknown> | undefined;
  #heldMs = 0;
  #heldSince: number | undefined;

  constructor(run: Run, archive: Archive, execute: Execute, signal: AbortSignal) {
    this.#run = run;
    this.#archive = archive;
    this.#execute = execute;
    this.#signal = signal;
  }

  /** How long it has waited for a core. It does not count towards a timeout. */
  get heldMs(): number {
    return this.#heldMs + (this.#heldSince === undefined ? 0 : performance.now() - this.#heldSince);
  }

  async check(command: string, answer: unknown): Promise<Objection> {
    const run = this.#run;
    // Whatever ends the run from here on, its answer is not lost.
    run.setPartial(typeof answer === "string" ? answer : JSON.stringify(answer));
    const checking = this.#inTurn(command);
    this.#checking = checking.catch(ignore);
    const { trouble, output = "" } = (await checking) ?? {};
    if (!trouble) return undefined;
    const said = plain(output).trim();
    const rounds = run.record.verifyRoundsUsed ?? 0;
    if (rounds >= (run.plan.settings.verifyRounds ?? DEFAULT_ROUNDS))
      return endings.unverified(clip(command), trouble, rounds, said);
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
    const hasCore = await cores.enter(this.#signal);
    [this.#heldMs, this.#heldSince] = [this.heldMs, undefined];
    try {
      if (!hasCore) return undefined;
      detail = clip(oneLine(command), 80);
      show();
      await this.#mark();
      if (this.#signal.aborted) return undefined;
      const timeoutMs = run.plan.settings.verifyTimeoutMs ?? DEFAULT_TIMEOUT_MS;
      const result = await unlessAborted(this.#signal, this.#execute(command, timeoutMs));
      if (result) await this.#rewind();
      return result;
    } finally {
      if (hasCore) cores.leave();
      stopShowing();
      run.showTool();
    }
  }

  /** Only a run's own worktree is ever rewound. Anywhere else, somebody may be editing meanwhile. */
  async #mark(): Promise<void> {
    const { checkout } = this.#run.record;
    if (!checkout) return;
    const { momentOf } = await import("../worktrees/rewind.ts");
    await this.#store(await momentOf(checkout).catch((error) => this.#warn(error)));
  }

  async #rewind(): Promise<void> {
    const { checkout } = this.#run.record;
    if (!checkout?.beforeVerify) return;
    const { rewind } = await import("../worktrees/rewind.ts");
    await rewind(checkout, checkout.beforeVerify).catch((error) => this.#warn(error));
    await this.#store(undefined);
  }

  /** Before anything else changes a file: a manager that finds the mark takes back all that came after it. */
  async #store(beforeVerify: Moment | undefined): Promise<void> {
    const run = this.#run;
    run.setCheckout({ ...(run.record.checkout as Checkout), beforeVerify });
    if (!run.ending.isDecided) await this.#archive.save({ record: run.record });
  }

  #warn(error: unknown): undefined {
    this.#run.warn(`Files that the verify command wrote may be among the changes: ${messageOf(error)}.`);
  }
}
