import type { AgentToolResult } from "@earendil-works/pi-coding-agent";
import type { RunStatus } from "../../domain/record.ts";
import { toolResultOf } from "../../domain/tools.ts";
import type { RowDetails } from "../ui/views/tool-rows.ts";

/** The row has a clock, which must go on while the run is silent. */
const REPAINT_MS = 1000;

/** Feeds the terminal's row for a call that waits for its run. What it adds is in `details`, which no model reads. */
export class ForegroundRow {
  readonly #onUpdate: (result: AgentToolResult<unknown>) => void;
  /** By the call's ID. The record describes only the newest call. */
  #descriptions = new Map<string, string>();
  #status: RunStatus | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(onUpdate: (result: AgentToolResult<unknown>) => void) {
    this.#onUpdate = onUpdate;
  }

  update(status: RunStatus): void {
    const { toolCalls, lastToolCall } = status.progress;
    const described = toolCalls.map(({ id, name }, at): [string, string] => [
      id,
      (at === toolCalls.length - 1 ? lastToolCall : this.#descriptions.get(id)) ?? name,
    ]);
    this.#descriptions = new Map(described);
    this.#status = status;
    this.#timer ??= setInterval(() => this.#paint(), REPAINT_MS).unref();
    this.#paint();
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  /** Adds the run's time, cost and history to the call's result, if the call waited for the run's end. */
  async finish(
    result: AgentToolResult<unknown>,
    inspect: (id: string) => Promise<RunStatus>,
  ): Promise<AgentToolResult<unknown>> {
    const status = this.#status;
    const answer = result.details as RowDetails;
    if (!status || answer.state === "running") return result;
    // The answer must reach the model even if the store can no longer be read.
    const { startedAt, finishedAt, progress } = await inspect(answer.id).catch(() => status);
    const history = this.#historyOf(progress);
    return { ...result, details: { ...answer, startedAt, finishedAt, progress, history } };
  }

  #paint(): void {
    if (!this.#status) return;
    const result = toolResultOf(this.#status);
    const history = this.#historyOf(this.#status.progress);
    this.#onUpdate({ ...result, details: { ...(result.details as RowDetails), history } });
  }

  #historyOf({ toolCalls }: RunStatus["progress"]): RowDetails["history"] {
    return toolCalls.map(({ id, name, state }) => ({ state, text: this.#descriptions.get(id) ?? name }));
  }
}
