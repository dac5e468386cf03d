import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { join, resolve } from "node:path";
import type { AgentToolResult } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import type { Report, ToolCall } from "../../protocol/messages.ts";
import type { Ending } from "../../protocol/outcome.ts";
import type { Plan } from "../config/plan.ts";
import { sandboxOf } from "../config/sandbox.ts";
import type { Worktree } from "../domain/changes/worktree.ts";
import type { WorkerKind } from "../domain/options.ts";
import type { Owner } from "../domain/owner.ts";
import type { Services } from "../domain/parent.ts";
import { Progress, type RunRecord } from "../domain/record.ts";
import { FirstEnding } from "../domain/states.ts";
import type { Installation } from "../pi/installation.ts";
import { onAbort } from "../shared/async.ts";
import { endings } from "../shared/endings.ts";
import { SubagentError } from "../shared/errors.ts";
import { oneLine } from "../shared/text/plain.ts";
import { mask, maskAll } from "../shared/text/secrets.ts";
import { clip } from "../shared/text/wording.ts";
import type { RunStore } from "../store/run-store.ts";
import type { Pool } from "../system/pool/pool.ts";
import type { SandboxService } from "../system/rpc/methods.ts";
import type { WorktreePool } from "../worktrees/pool.ts";
import { notRunning } from "./actions.ts";
import type { RunSandbox } from "./attempt/run-sandbox.ts";
import { type FilesReport, recordFiles, withUserPaths } from "./files-read.ts";
import { Ledger } from "./ledger.ts";

const MAX_TOOL_CALLS = 32;
const MAX_WARNINGS = 16;
const MAX_UNREAD = 16;
const WARNING_LIMIT = 1000;
const EXCERPT_LIMIT = 60;
const VERIFY_OUTPUT_KEPT = 2000;
const HEARTBEAT_MS = 1000;

interface Events {
  /** The run's displayed status has changed. */
  progress: [];
  /** The record has changed, and should be stored so that it survives a crash of Pi. */
  checkpoint: [];
  steer: [message: string];
}

interface RunContext {
  owner: Owner;
  storageDir: string;
  parentRun: Run | undefined;
}

/** What a manager gives each of its runs. */
export interface RunDependencies {
  pool(kind: WorkerKind): Pool;
  worktrees: WorktreePool;
  store: RunStore;
  installation: Installation;
  /** Starts and controls the run's child runs. */
  delegation: {
    callTool(run: Run, tool: string, args: unknown, signal: AbortSignal): Promise<AgentToolResult<unknown>>;
    methodsForShell(run: Run): SandboxService;
    resumeChildRuns(run: Run): Promise<void>;
  };
}

let sequence = 0;

/** A run that this manager is executing. Only this object writes the run's record, whose state stays "running". */
export class Run extends EventEmitter<Events> {
  readonly id: string;
  readonly plan: Plan;
  readonly services: Services;
  readonly folder: string;
  readonly ending: FirstEnding = new FirstEnding();
  readonly ledger: Ledger;
  /** Every steering message, in order. A retry that starts a new conversation is sent all of them again. */
  readonly steers: string[];
  /** The current model and thinking level, which a fallback replaces. */
  modelChoice: Plan["fallbacks"][number];
  readonly parentRun: Run | undefined;
  /** Opened before the run's first command, if its record asks for one. */
  sandbox: RunSandbox | undefined;
  /** How often it has left a shared worker that had stalled. */
  moves = 0;
  /** What its extensions had changed in `process.env` by its last turn. It may hold secrets, so it is never stored. */
  envChanges: NodeJS.ProcessEnv | undefined;
  /** Pending work for this run's child runs: waiting for each to settle, and telling this run its outcome. */
  readonly childRuns = new Set<Promise<unknown>>();
  readonly #record: RunRecord;
  readonly #toolCallDetails = new Map<string, string | undefined>();
  #steersDelivered = 0;
  /** How many steering messages the current conversation is known to contain. */
  #steersInConversation = 0;
  #progressEmittedAt = 0;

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
    this.modelChoice = session;
    this.#record = {
      id: this.id,
      startedAt,
      sequence: sequence++,
      attempts: 1,
      transcriptPath: join(this.folder, "transcript.jsonl"),
      sessionId: plan.sessionId,
      countedUntil: earlier?.id ? undefined : 0,
      ...earlier,
      state: "running",
      label: request.label,
      role: request.role,
      excerpt: excerptOf(plan),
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
      sandbox: sandboxOf(plan),
      batch: options.batch,
      parent: parentRun?.id,
      inherited: plan.inherited,
      detached: options.isDetached,
    };
    const unsubscribe = onAbort(parentRun?.ending.signal, () => this.ending.offer(endings.stopped()));
    this.ending.decided.then(unsubscribe);
    this.setModel(session);
    this.markDelivered(0);
    for (const warning of plan.warnings) this.warn(warning);
  }

  get record(): Readonly<RunRecord> {
    return this.#record;
  }

  get name(): string {
    return this.#record.label ?? this.#record.role ?? "subagent";
  }

  get steersInConversation(): number {
    return this.#steersInConversation;
  }

  get depth(): number {
    return (this.plan.inherited?.depth ?? 0) + 1;
  }

  /** The run's own worktree, or else its parent run's. */
  get checkout(): Worktree | undefined {
    return this.#record.checkout ?? this.plan.parentRun?.checkout;
  }

  get recordsFileReads(): boolean {
    return !!this.plan.options.recordsFileReads || !!this.parentRun?.recordsFileReads;
  }

  get cwd(): string {
    const { checkout: worktree } = this;
    return worktree ? resolve(worktree.path, worktree.prefix) : this.plan.session.projectDir;
  }

  /** Describes the budget cap that this run or one of its ancestors has reached, if any. */
  get exhaustedBudget(): string | undefined {
    return this.ledger.exhausted(this.#record.turns ?? 0, this.plan.settings.budget) ?? this.parentRun?.exhaustedBudget;
  }

  get runningTool(): string | undefined {
    return this.#record.progress.toolCalls.findLast(({ state }) => state === "running")?.name;
  }

  /** Call it once the run's keys are known, and before its record is first stored. */
  maskDescription(): void {
    this.#record.label = maskAll(this.#record.label);
    this.#record.excerpt = excerptOf(this.plan);
  }

  steer(message: string): void {
    if (this.ending.isDecided) throw notRunning(this.id, "ending");
    if (this.steers.length - this.#steersDelivered >= MAX_UNREAD) {
      const reason = `The run already has ${MAX_UNREAD} unread messages. Wait for its next turn, or stop it.`;
      throw new SubagentError("AGENT_FAILED", reason);
    }
    this.addSteer(message);
  }

  /** Adds a steering message without checking the limit on unread ones, so that our own notices are never refused. */
  addSteer(message: string): void {
    this.steers.push(message);
    this.markDelivered(0);
    this.emit("steer", message);
  }

  /** Records that the model is answering a request that contains the first `steersSeen` steering messages. */
  markDelivered(steersSeen: number): void {
    this.#steersInConversation = Math.max(this.#steersInConversation, steersSeen);
    this.#steersDelivered = Math.max(this.#steersDelivered, steersSeen);
    this.#record.undelivered =
      this.#steersDelivered < this.steers.length ? this.steers.slice(this.#steersDelivered).map(mask) : undefined;
  }

  /** Counts a turn for this run and its ancestors. The timestamp is recorded only on the run that took the turn. */
  countTurn(timestamp = this.#record.countedUntil): void {
    this.#record.turns = (this.#record.turns ?? 0) + 1;
    this.#record.countedUntil = timestamp;
    const counted = this.parentRun?.record.childRuns?.[this.id];
    if (counted) counted.turns++;
    this.parentRun?.countTurn();
  }

  setModel(choice: Run["modelChoice"]): void {
    const { model, thinking } = choice;
    this.modelChoice = choice;
    Object.assign(this.#record.progress.state, {
      model: { provider: model.provider, model: model.id, thinking },
      thinking,
    });
  }

  /** Counts a new attempt, and starts a new transcript unless the run retries from its last turn. */
  retry(from: Plan["settings"]["retryFrom"]): void {
    const attempt = ++this.#record.attempts;
    if (from === "lastTurn") return;
    this.#record.transcriptPath = join(this.folder, `transcript-${attempt}.jsonl`);
    this.#record.verifyRoundsUsed = undefined;
    this.#record.countedUntil = 0;
    this.#steersInConversation = 0;
    this.envChanges = undefined;
  }

  /** Call it only for an answer that has passed the verify command, if there is one. */
  complete(ending: Ending): void {
    if (!this.ending.isDecided) this.#record.verifiedBy = this.plan.settings.verify;
    this.ending.offer(ending);
  }

  setVerifyOutput(output: string): void {
    this.#record.verifyOutput = output.slice(-VERIFY_OUTPUT_KEPT).toWellFormed() || undefined;
  }

  spendVerifyRound(): void {
    this.#record.verifyRoundsUsed = (this.#record.verifyRoundsUsed ?? 0) + 1;
  }

  /** Marks unfinished tool calls as failed, since an attempt that has ended will never report their results. */
  endAttempt(): void {
    for (const call of this.#record.progress.toolCalls) if (call.state === "running") call.state = "failed";
    this.showTool();
    this.emit("checkpoint");
  }

  trackChildRun(work: Promise<unknown>): void {
    const done: Promise<unknown> = work.finally(() => this.childRuns.delete(done));
    this.childRuns.add(done);
  }

  /**
   * Lists a child run in the record until it has finished. The entry shares the child's totals, so each stored record
   * says exactly how much of the child's usage it includes, and crash recovery can add the rest.
   */
  addChildRun({ id, ledger }: Run, finished: Promise<unknown>): void {
    const record = this.#record;
    record.childRuns = { ...record.childRuns, [id]: { accounting: ledger.total, turns: 0 } };
    this.setDue(id, true);
    this.trackChildRun(finished.then(() => delete record.childRuns?.[id]));
  }

  /** Sets whether the model is still owed this child run's outcome. */
  setDue(id: string, isDue: boolean): void {
    const due = [...(this.#record.dueRuns ?? []).filter((other) => other !== id), ...(isDue ? [id] : [])];
    this.#record.dueRuns = due.length > 0 ? due : undefined;
    this.emit("checkpoint");
  }

  setWorktree(worktree: Worktree): void {
    this.#record.checkout = worktree;
    if (worktree.phase === "ready") this.#record.worktree = { path: worktree.path, branch: worktree.branch };
  }

  sendToBackground(): void {
    this.#record.mode = "background";
    this.emit("checkpoint");
  }

  setPartial(text: string): void {
    this.#record.partial = text;
  }

  /** Called for every streamed chunk, so an unchanged activity emits "progress" at most once a second. */
  setActivity(activity: Progress["activity"]): void {
    const { progress } = this.#record;
    const isSame =
      progress.activity?.kind === activity?.kind &&
      progress.activity?.text === activity?.text &&
      progress.activity?.detail === activity?.detail;
    progress.activity = activity;
    progress.lastEventAt = Date.now();
    if (!isSame || performance.now() - this.#progressEmittedAt >= HEARTBEAT_MS) this.emitProgress();
  }

  /** Sets the activity to the newest running tool call, or clears it if there is none. */
  showTool(): void {
    const call = this.#record.progress.toolCalls.findLast(({ state }) => state === "running");
    this.setActivity(call && { kind: "tool", text: call.name, detail: this.#toolCallDetails.get(call.id) });
  }

  applyReport(report: Report): void {
    const record = this.#record;
    if (report.type === "tools") record.progress.state.tools = report.names;
    if (report.type === "toolCall") this.#recordToolCall(report.call, report.detail);
    if (report.type === "partial") this.setPartial(mask(report.text));
    if (report.type === "files") this.#recordFiles(report);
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
    const warnings = new Set(this.#record.warnings).add(clip(mask(text), WARNING_LIMIT));
    this.#record.warnings = [...warnings].slice(0, MAX_WARNINGS);
  }

  emitProgress(): void {
    this.#progressEmittedAt = performance.now();
    this.emit("progress");
  }

  /** Files that a child run reads also count for its parent run, whose answer depends on them. */
  #recordFiles(report: FilesReport): void {
    const seen = withUserPaths(report, this.checkout);
    recordFiles(this.#record, seen);
    this.parentRun?.applyReport(seen);
  }

  #recordToolCall(call: ToolCall, detail: string | undefined): void {
    if (call.state === "running") this.#toolCallDetails.set(call.id, detail);
    else this.#toolCallDetails.delete(call.id);
    const { toolCalls, activity } = this.#record.progress;
    const started =
      call.state === "running" ? -1 : toolCalls.findLastIndex(({ id, state }) => id === call.id && state === "running");
    if (started >= 0) toolCalls[started] = call;
    else this.#addToolCall(call, detail);
    if (activity?.kind !== "waiting") this.showTool();
  }

  #addToolCall(call: ToolCall, detail: string | undefined): void {
    const { progress } = this.#record;
    if (progress.toolCalls.push(call) > MAX_TOOL_CALLS) progress.toolCalls.shift();
    // The end of a call that has left the list is no new call.
    if (call.state === "running") progress.toolCallCount = (progress.toolCallCount ?? 0) + 1;
    progress.lastToolCall = detail ? `${call.name} ${mask(detail)}` : call.name;
  }
}

function excerptOf({ request: { label, prompt }, from }: Plan): string | undefined {
  const text = from?.record.excerpt ?? prompt;
  return label ? undefined : clip(oneLine(mask(text.slice(0, 4 * EXCERPT_LIMIT))), EXCERPT_LIMIT);
}
