import { EventEmitter } from "node:events";
import { SubagentError } from "../../protocol/errors.ts";
import type { ToolCall } from "../../protocol/messages.ts";
import { clip } from "../input/issues.ts";
import type { Plan } from "../launch/plan.ts";
import { Ledger } from "./ledger.ts";
import type { Progress, RunRecord } from "./record.ts";
import { FirstEnding } from "./states.ts";
import { Steering } from "./steering.ts";
import type { RunDetail } from "./views.ts";

const MOST_TOOL_CALLS = 32;
const MOST_WARNINGS = 16;
const WARNING_LIMIT = 1000;
const HEARTBEAT_MS = 1000;

interface RunEvents {
  /** Something that a watcher would show has changed. */
  progress: [];
  /** Something has changed that should survive a crash of Pi. */
  checkpoint: [];
}

/** A run that this manager is executing. Its record says "running" until `finished` resolves. */
export class Run extends EventEmitter<RunEvents> {
  readonly record: RunRecord;
  readonly plan: Plan;
  readonly ending: FirstEnding = new FirstEnding();
  readonly steering: Steering = new Steering();
  readonly ledger: Ledger = new Ledger();
  readonly #finish = Promise.withResolvers<RunDetail>();
  /** Resolves when the outcome is stored, the commands have ended and the slot is free. Never rejects. */
  readonly finished: Promise<RunDetail> = this.#finish.promise;
  #announcedAt = 0;

  constructor(record: RunRecord, plan: Plan) {
    super();
    this.record = record;
    this.plan = plan;
    record.progress.accounting = this.ledger.total;
    for (const warning of plan.warnings) this.warn(warning);
  }

  get id(): string {
    return this.record.id;
  }

  get name(): string {
    return this.record.label ?? this.record.role ?? "subagent";
  }

  get runningTool(): string | undefined {
    return this.record.progress.toolCalls.findLast(({ state }) => state === "running")?.name;
  }

  finish(detail: RunDetail): void {
    this.#finish.resolve(detail);
  }

  steer(message: string): void {
    if (this.ending.isDecided) throw notRunning(this.id, "ending");
    this.steering.accept(message);
    this.record.undelivered = this.steering.undelivered;
  }

  startTurn(): void {
    this.ledger.turns++;
    this.setActivity(undefined);
  }

  /** This many of the steers are in a request that the model is answering. */
  deliver(steersSeen: number): void {
    if (!this.record.undelivered) return;
    this.steering.markDelivered(steersSeen);
    const { undelivered } = this.steering;
    this.record.undelivered = undelivered.length > 0 ? undelivered : undefined;
  }

  /** Called for every streamed chunk, so it announces only a change, or a second of the same. */
  setActivity(activity: Progress["activity"]): void {
    const { progress } = this.record;
    const now = Date.now();
    const isSame = progress.activity?.kind === activity?.kind && progress.activity?.text === activity?.text;
    progress.activity = activity;
    progress.lastEventAt = now;
    if (!isSame || now - this.#announcedAt >= HEARTBEAT_MS) this.announce();
  }

  /** Shows the newest tool that is still running, or nothing. */
  showTool(): void {
    const text = this.runningTool;
    this.setActivity(text === undefined ? undefined : { kind: "tool", text });
  }

  noteToolCall(call: ToolCall): void {
    const { toolCalls, activity } = this.record.progress;
    const started =
      call.state === "running" ? -1 : toolCalls.findLastIndex(({ id, state }) => id === call.id && state === "running");
    if (started >= 0) toolCalls[started] = call;
    else if (toolCalls.push(call) > MOST_TOOL_CALLS) toolCalls.shift();
    if (activity?.kind !== "waiting") this.showTool();
  }

  /** The calls of an attempt that has ended will never report back. */
  failRunningTools(): void {
    for (const call of this.record.progress.toolCalls) if (call.state === "running") call.state = "failed";
    this.showTool();
  }

  warn(text: string): void {
    const warnings = new Set(this.record.warnings).add(clip(text, WARNING_LIMIT));
    this.record.warnings = [...warnings].slice(0, MOST_WARNINGS);
  }

  announce(): void {
    this.#announcedAt = Date.now();
    this.emit("progress");
  }
}

export function notRunning(id: string, state: string): SubagentError {
  return new SubagentError(
    "AGENT_FAILED",
    `Run ${id} is ${state}, and only a running run can be steered. Launch a new one.`,
  );
}
