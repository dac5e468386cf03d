import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { join, resolve } from "node:path";
import * as v from "valibot";
import type { Report, ToolCall } from "../../protocol/messages.ts";
import type { Ending } from "../../protocol/outcome.ts";
import type { Plan } from "../config/plan.ts";
import type { Checkout } from "../domain/checkout.ts";
import type { Owner } from "../domain/owner.ts";
import type { Services } from "../domain/parent.ts";
import { Progress, type RunRecord } from "../domain/record.ts";
import { FirstEnding } from "../domain/states.ts";
import { shortId } from "../domain/views.ts";
import { onAbort } from "../shared/async.ts";
import { endings } from "../shared/endings.ts";
import { SubagentError } from "../shared/errors.ts";
import { oneLine } from "../text/plain.ts";
import { clip } from "../text/wording.ts";
import { type FilesReport, inUsersTerms, noteFiles } from "./files-read.ts";
import { Ledger } from "./ledger.ts";

const MOST_TOOL_CALLS = 32;
const MOST_WARNINGS = 16;
const MOST_UNREAD = 16;
const WARNING_LIMIT = 1000;
const EXCERPT_LIMIT = 60;
const HEARTBEAT_MS = 1000;

interface Changes {
  /** Something that a watcher would show has changed. */
  progress: [];
  /** Something has changed that should survive a crash of Pi. */
  checkpoint: [];
  steer: [message: string];
}

interface RunContext {
  owner: Owner;
  storageDir: string;
  parentRun: Run | undefined;
}

let sequence = 0;

/** A run that this manager is executing, and the only writer of its record, which says "running" throughout. */
export class Run extends EventEmitter<Changes> {
  readonly id: string;
  readonly plan: Plan;
  readonly services: Services;
  readonly folder: string;
  readonly ending: FirstEnding = new FirstEnding();
  readonly ledger: Ledger;
  /** All its steering, in order. A new conversation gets all of it again. */
  readonly steers: string[];
  /** The model that it has now. */
  choice: Plan["fallbacks"][number];
  /** The run that launched it. */
  readonly parentRun: Run | undefined;
  /** Resolve as the runs that it launched settle, and as it is told of them. */
  readonly childRuns = new Set<Promise<unknown>>();
  readonly #record: RunRecord;
  readonly #details = new Map<string, string | undefined>();
  #delivered = 0;
  /** How many of the steers the present conversation is known to hold. */
  #held = 0;
  #announcedAt = 0;

  constructor(plan: Plan, services: Services, { owner, storageDir, parentRun }: RunContext) {
    super();
    const { request, options, session } = plan;
    const earlier = plan.from?.record;
    const startedAt = Date.now();
    this.id = options.id ?? randomUUID();
    this.plan = plan;
    this.services = services;
    this.folder = join(storageDir, this.id);
    this.ledger = new Ledger(earlier?.progress?.accounting, parentRun?.ledger);
    this.parentRun = parentRun;
    this.steers = [...(earlier?.undelivered ?? [])];
    this.choice = session;
    this.#record = {
      id: this.id,
      startedAt,
      sequence: sequence++,
      attempts: 1,
      transcriptPath: join(this.folder, "transcript.jsonl"),
      sessionId: plan.sessionId,
      ...earlier,
      state: "running",
      label: request.label,
      role: request.role,
      excerpt: request.label ? undefined : clip(oneLine(request.prompt.slice(0, 4 * EXCERPT_LIMIT)), EXCERPT_LIMIT),
      mode: request.mode ?? "background",
      cwd: session.projectDir,
      trusted: session.trusted,
      approved: plan.approved,
      worker: plan.settings.worker,
      progress: {
        ...v.parse(Progress, { ...earlier?.progress, lastEventAt: startedAt }),
        accounting: this.ledger.total,
      },
      owner,
      verification: plan.verification,
      batch: options.batch,
      parent: parentRun?.id,
      detached: options.isDetached,
    };
    const forget = onAbort(parentRun?.ending.signal, () => this.ending.offer(endings.stopped()));
    this.ending.decided.then(forget);
    this.choose(session);
    this.deliver(0);
    for (const warning of plan.warnings) this.warn(warning);
  }

  get record(): Readonly<RunRecord> {
    return this.#record;
  }

  get name(): string {
    return this.#record.label ?? this.#record.role ?? "subagent";
  }

  get heldSteers(): number {
    return this.#held;
  }

  get depth(): number {
    return (this.plan.parentRun?.depth ?? 0) + 1;
  }

  /** The worktree that it works in: its own, or that of the run above it. */
  get checkout(): Checkout | undefined {
    return this.#record.checkout ?? this.plan.parentRun?.checkout;
  }

  get recordsFileReads(): boolean {
    return !!this.plan.options.recordsFileReads || !!this.parentRun?.recordsFileReads;
  }

  get cwd(): string {
    const { checkout } = this;
    return checkout ? resolve(checkout.path, checkout.prefix) : this.plan.session.projectDir;
  }

  /** Which cap has been reached, of its own budget or of a run's above it. */
  get exhaustedBudget(): string | undefined {
    return this.ledger.exhausted(this.#record.turns ?? 0, this.plan.settings.budget) ?? this.parentRun?.exhaustedBudget;
  }

  get runningTool(): string | undefined {
    return this.#record.progress.toolCalls.findLast(({ state }) => state === "running")?.name;
  }

  steer(message: string): void {
    if (this.ending.isDecided) throw notRunning(this.id, "ending");
    if (this.steers.length - this.#delivered >= MOST_UNREAD) {
      const reason = `The run already has ${MOST_UNREAD} unread messages. Wait for its next turn, or stop it.`;
      throw new SubagentError("AGENT_FAILED", reason);
    }
    this.tell(message);
  }

  /** A message from us, which no limit may refuse. */
  tell(message: string): void {
    this.steers.push(message);
    this.deliver(0);
    this.emit("steer", message);
  }

  /** This many of the steers are in a request that the model is answering. */
  deliver(steersSeen: number): void {
    this.#held = Math.max(this.#held, steersSeen);
    this.#delivered = Math.max(this.#delivered, steersSeen);
    this.#record.undelivered = this.#delivered < this.steers.length ? this.steers.slice(this.#delivered) : undefined;
  }

  /** A turn of a run below it has no timestamp here. */
  countTurn(timestamp = this.#record.countedUntil): void {
    this.#record.turns = (this.#record.turns ?? 0) + 1;
    this.#record.countedUntil = timestamp;
    this.parentRun?.countTurn();
  }

  choose(choice: Run["choice"]): void {
    const { model, thinking } = choice;
    this.choice = choice;
    Object.assign(this.#record.progress.state, {
      model: { provider: model.provider, model: model.id, thinking },
      thinking,
    });
  }

  /** Spends a retry. */
  retry(): void {
    const attempt = ++this.#record.attempts;
    if (this.plan.settings.retryFrom === "lastTurn") return;
    this.#record.transcriptPath = join(this.folder, `transcript-${attempt}.jsonl`);
    this.#record.verifyRoundsUsed = undefined;
    this.#held = 0;
  }

  /** Call it only for an answer that has passed the verify command, if there is one. */
  complete(ending: Ending): void {
    if (!this.ending.isDecided) this.#record.verifiedBy = this.plan.settings.verify;
    this.ending.offer(ending);
  }

  spendVerifyRound(): void {
    this.#record.verifyRoundsUsed = (this.#record.verifyRoundsUsed ?? 0) + 1;
  }

  /** The calls of an attempt that has ended will never report back. */
  endAttempt(): void {
    for (const call of this.#record.progress.toolCalls) if (call.state === "running") call.state = "failed";
    this.showTool();
    this.emit("checkpoint");
  }

  trackChildRun(work: Promise<unknown>): void {
    const done: Promise<unknown> = work.finally(() => this.childRuns.delete(done));
    this.childRuns.add(done);
  }

  setCheckout(checkout: Checkout): void {
    this.#record.checkout = checkout;
    if (checkout.phase === "ready") this.#record.worktree = { path: checkout.path, branch: checkout.branch };
  }

  setPartial(text: string): void {
    this.#record.partial = text;
  }

  /** Called for every streamed chunk, so it announces only a change, or a second of the same. */
  setActivity(activity: Progress["activity"]): void {
    const { progress } = this.#record;
    const now = Date.now();
    const isSame =
      progress.activity?.kind === activity?.kind &&
      progress.activity?.text === activity?.text &&
      progress.activity?.detail === activity?.detail;
    progress.activity = activity;
    progress.lastEventAt = now;
    if (!isSame || now - this.#announcedAt >= HEARTBEAT_MS) this.announce();
  }

  /** Shows the newest tool that is still running, or nothing. */
  showTool(): void {
    const call = this.#record.progress.toolCalls.findLast(({ state }) => state === "running");
    this.setActivity(call && { kind: "tool", text: call.name, detail: this.#details.get(call.id) });
  }

  /** Takes in what the worker has seen. */
  note(report: Report): void {
    const record = this.#record;
    if (report.type === "tools") record.progress.state.tools = report.names;
    if (report.type === "toolCall") this.#noteToolCall(report.call, report.detail);
    if (report.type === "partial") this.setPartial(report.text);
    if (report.type === "files") this.#noteFiles(report);
    if (report.type === "warning") this.warn(report.text);
    if (report.type === "exited") record.commands = record.commands?.filter(({ pid }) => pid !== report.pid);
    if (report.type !== "spawned") return;
    record.commands = [...(record.commands ?? []), report.process];
    this.emit("checkpoint");
  }

  forgetCommands(): void {
    this.#record.commands = undefined;
  }

  warn(text: string): void {
    const warnings = new Set(this.#record.warnings).add(clip(text, WARNING_LIMIT));
    this.#record.warnings = [...warnings].slice(0, MOST_WARNINGS);
  }

  announce(): void {
    this.#announcedAt = Date.now();
    this.emit("progress");
  }

  /** What a run below it reads is part of its answer too. */
  #noteFiles(report: FilesReport): void {
    const seen = inUsersTerms(report, this.checkout);
    noteFiles(this.#record, seen);
    this.parentRun?.note(seen);
  }

  #noteToolCall(call: ToolCall, detail: string | undefined): void {
    if (call.state === "running") this.#details.set(call.id, detail);
    else this.#details.delete(call.id);
    const { toolCalls, activity } = this.#record.progress;
    const started =
      call.state === "running" ? -1 : toolCalls.findLastIndex(({ id, state }) => id === call.id && state === "running");
    if (started >= 0) toolCalls[started] = call;
    else if (toolCalls.push(call) > MOST_TOOL_CALLS) toolCalls.shift();
    if (activity?.kind !== "waiting") this.showTool();
  }
}

export function notRunning(id: string, state: string): SubagentError {
  const reason = `Run ${id} is ${state}, and only a running run can be steered. To give it more to do, run in your shell: subagents continue ${shortId(id)} MESSAGE`;
  return new SubagentError("AGENT_FAILED", reason);
}
