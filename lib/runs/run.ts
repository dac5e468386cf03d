import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { join, resolve } from "node:path";
import type { AgentToolResult } from "@earendil-works/pi-coding-agent";
import type { Report } from "../../protocol/messages.ts";
import type { Ending } from "../../protocol/outcome.ts";
import type { Plan } from "../config/plan.ts";
import type { Worktree } from "../domain/changes/worktree.ts";
import type { WorkerKind } from "../domain/options.ts";
import type { Owner } from "../domain/owner.ts";
import type { Services } from "../domain/parent.ts";
import type { RunRecord } from "../domain/record.ts";
import { FirstEnding } from "../domain/states.ts";
import type { Installation } from "../pi/installation.ts";
import { onAbort } from "../shared/async.ts";
import { endings } from "../shared/endings.ts";
import { messageOf, SubagentError } from "../shared/errors.ts";
import { mask, maskAll } from "../shared/text/secrets.ts";
import { clip } from "../shared/text/wording.ts";
import type { RunStore } from "../store/run-store.ts";
import type { Pool } from "../system/pool/pool.ts";
import type { SandboxService } from "../system/rpc/methods.ts";
import type { WorktreePool } from "../worktrees/pool.ts";
import { notRunning } from "./actions.ts";
import { Activity } from "./activity.ts";
import type { RunSandbox } from "./attempt/run-sandbox.ts";
import { type FilesReport, recordFiles, withUserPaths } from "./files-read.ts";
import { Ledger } from "./ledger.ts";
import { excerptOf, newRecord } from "./new-record.ts";
import { Steering } from "./steering.ts";

const MAX_WARNINGS = 16;
const MAX_UNREAD = 16;
const WARNING_LIMIT = 1000;
const VERIFY_OUTPUT_KEPT = 2000;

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

/** A run that this manager is executing. Only this object writes the run's record, whose state stays "running". */
export class Run extends EventEmitter<Events> {
  readonly id: string;
  readonly plan: Plan;
  readonly services: Services;
  readonly folder: string;
  readonly ending: FirstEnding = new FirstEnding();
  readonly ledger: Ledger;
  readonly activity: Activity;
  readonly steering: Steering;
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

  constructor(plan: Plan, services: Services, { owner, storageDir, parentRun }: RunContext) {
    super();
    const earlier = plan.from?.record;
    this.id = plan.options.id ?? randomUUID();
    this.plan = plan;
    this.services = services;
    this.folder = join(storageDir, this.id);
    this.ledger = new Ledger(earlier?.progress?.accounting, parentRun?.ledger);
    this.parentRun = parentRun;
    this.steering = new Steering(earlier?.undelivered);
    this.modelChoice = plan.session;
    this.#record = newRecord(plan, {
      id: this.id,
      folder: this.folder,
      owner,
      parent: parentRun?.id,
      accounting: this.ledger.total,
    });
    this.activity = new Activity(this.#record.progress, () => this.emit("progress"));
    const unsubscribe = onAbort(parentRun?.ending.signal, () => this.ending.offer(endings.stopped()));
    this.ending.decided.then(unsubscribe);
    this.setModel(plan.session);
    this.#recordUndelivered();
    for (const warning of plan.warnings) this.warn(warning);
  }

  get record(): Readonly<RunRecord> {
    return this.#record;
  }

  get name(): string {
    return this.#record.label ?? this.#record.role ?? "subagent";
  }

  get depth(): number {
    return (this.plan.inherited?.depth ?? 0) + 1;
  }

  /** The run's own worktree, or else its parent run's. */
  get worktree(): Worktree | undefined {
    return this.#record.checkout ?? this.plan.parentRun?.worktree;
  }

  get recordsFileReads(): boolean {
    return !!this.plan.options.recordsFileReads || !!this.parentRun?.recordsFileReads;
  }

  get cwd(): string {
    const { worktree } = this;
    return worktree ? resolve(worktree.path, worktree.prefix) : this.plan.session.projectDir;
  }

  /** Describes the budget cap that this run or one of its ancestors has reached, if any. */
  get exhaustedBudget(): string | undefined {
    return this.ledger.exhausted(this.#record.turns ?? 0, this.plan.settings.budget) ?? this.parentRun?.exhaustedBudget;
  }

  /** Call it once the run's keys are known, and before its record is first stored. */
  maskDescription(): void {
    this.#record.label = maskAll(this.#record.label);
    this.#record.excerpt = excerptOf(this.plan);
  }

  steer(message: string): void {
    if (this.ending.isDecided) throw notRunning(this.id, "ending");
    if (this.steering.undelivered.length >= MAX_UNREAD) {
      const reason = `The run already has ${MAX_UNREAD} unread messages. Wait for its next turn, or stop it.`;
      throw new SubagentError("AGENT_FAILED", reason);
    }
    this.addSteer(message);
  }

  /** Adds a steering message without checking the limit on unread ones, so that our own notices are never refused. */
  addSteer(message: string): void {
    this.steering.add(message);
    this.#recordUndelivered();
    this.emit("steer", message);
  }

  /** Records that the model is answering a request that contains the first `steersSeen` steering messages. */
  markDelivered(steersSeen: number): void {
    this.steering.markDelivered(steersSeen);
    this.#recordUndelivered();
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
    this.steering.startConversation();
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
    this.activity.failRunningCalls();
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

  applyReport(report: Report): void {
    const record = this.#record;
    switch (report.type) {
      case "tools":
        record.progress.state.tools = report.names;
        break;
      case "toolCall":
        this.activity.recordCall(report.call, report.detail);
        break;
      case "partial":
        this.setPartial(mask(report.text));
        break;
      case "files":
        this.#recordFiles(report);
        break;
      case "warning":
        this.warn(report.text);
        break;
      case "spawned":
        record.commands = [...(record.commands ?? []), report.process];
        this.emit("checkpoint");
        break;
      case "exited":
        record.commands = record.commands?.filter(({ pid }) => pid !== report.pid);
    }
  }

  forgetCommands(): void {
    this.#record.commands = undefined;
  }

  warn(text: string): void {
    const warnings = new Set(this.#record.warnings).add(clip(mask(text), WARNING_LIMIT));
    this.#record.warnings = [...warnings].slice(0, MAX_WARNINGS);
  }

  /** The run goes on from memory if its record cannot be stored, so that is only a warning. */
  warnOfFailedSave(error: unknown): void {
    this.warn(`Its progress could not be saved: ${messageOf(error)}.`);
  }

  #recordUndelivered(): void {
    const { undelivered } = this.steering;
    this.#record.undelivered = undelivered.length > 0 ? undelivered.map(mask) : undefined;
  }

  /** Files that a child run reads also count for its parent run, whose answer depends on them. */
  #recordFiles(report: FilesReport): void {
    const seen = withUserPaths(report, this.worktree);
    recordFiles(this.#record, seen);
    this.parentRun?.applyReport(seen);
  }
}
