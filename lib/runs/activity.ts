import type { ToolCall } from "../../protocol/messages.ts";
import type { Progress } from "../domain/record.ts";
import { mask } from "../shared/text/secrets.ts";

const MAX_TOOL_CALLS = 32;
const HEARTBEAT_MS = 1000;

/** Keeps the part of a run's record that shows what it is doing now: its activity and its latest tool calls. */
export class Activity {
  readonly #progress: Progress;
  readonly #onChange: () => void;
  /** What each running call is about, by its ID. */
  readonly #details = new Map<string, string | undefined>();
  #announcedAt = 0;

  constructor(progress: Progress, onChange: () => void) {
    this.#progress = progress;
    this.#onChange = onChange;
  }

  get runningCall(): ToolCall | undefined {
    return this.#progress.toolCalls.findLast(({ state }) => state === "running");
  }

  /** Called for every streamed chunk, so an unchanged activity is announced at most once a second. */
  show(activity: Progress["activity"]): void {
    const shown = this.#progress.activity;
    const isSame =
      shown?.kind === activity?.kind && shown?.text === activity?.text && shown?.detail === activity?.detail;
    this.#progress.activity = activity;
    this.#progress.lastEventAt = Date.now();
    if (!isSame || performance.now() - this.#announcedAt >= HEARTBEAT_MS) this.announce();
  }

  /** Shows the newest running tool call, or nothing if there is none. */
  showTool(): void {
    const call = this.runningCall;
    this.show(call && { kind: "tool", text: call.name, detail: this.#details.get(call.id) });
  }

  announce(): void {
    this.#announcedAt = performance.now();
    this.#onChange();
  }

  recordCall(call: ToolCall, detail: string | undefined): void {
    if (call.state === "running") this.#startCall(call, detail);
    else this.#endCall(call);
    if (this.#progress.activity?.kind !== "waiting") this.showTool();
  }

  failRunningCalls(): void {
    for (const call of this.#progress.toolCalls) if (call.state === "running") call.state = "failed";
    this.showTool();
  }

  #startCall(call: ToolCall, detail: string | undefined): void {
    this.#details.set(call.id, detail);
    this.#progress.toolCallCount = (this.#progress.toolCallCount ?? 0) + 1;
    this.#append(call, detail);
  }

  #endCall(call: ToolCall): void {
    this.#details.delete(call.id);
    const { toolCalls } = this.#progress;
    const index = toolCalls.findLastIndex(({ id, state }) => id === call.id && state === "running");
    // Newer calls may have pushed a slow one out of the list.
    if (index < 0) this.#append(call);
    else toolCalls[index] = call;
  }

  #append(call: ToolCall, detail?: string): void {
    const progress = this.#progress;
    progress.toolCalls.push(call);
    if (progress.toolCalls.length > MAX_TOOL_CALLS) progress.toolCalls.shift();
    progress.lastToolCall = detail ? `${call.name} ${mask(detail)}` : call.name;
  }
}
