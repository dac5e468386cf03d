import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { RunAnswer, RunDetail } from "../../lib/index.ts";
import { type Call, type ScriptedModel, textOf } from "./model.ts";

// biome-ignore lint/suspicious/noExplicitAny: each test knows the shape of the events that it looks for
export type PiEvent = Record<string, any>;

export interface ToolResult {
  isError: boolean;
  text: string;
}

/** The longest pause between two looks at a run. Each look is a whole turn of Pi's, and takes CPU from the run. */
const LOOK_AGAIN_MS = 200;

/** A conversation with Pi, whose model calls the tools that a test names. */
export abstract class Conversation {
  readonly events: PiEvent[] = [];
  readonly #model: ScriptedModel;
  readonly #changes = new EventEmitter().setMaxListeners(0);
  #serial = 0;
  #ending: Error | undefined;

  constructor(model: ScriptedModel) {
    this.#model = model;
  }

  /** Resolves when Pi has accepted the message. */
  abstract prompt(message: string): Promise<void>;

  protected record(...events: PiEvent[]): void {
    this.events.push(...events);
    this.#changes.emit("change");
  }

  /** From now on, a wait for an event that has not come rejects with this error. */
  protected end(error: Error): void {
    this.#ending = error;
    this.#changes.emit("change");
  }

  /** The first matching event at or after this position, past or future. Rejects if Pi exits first. */
  async event(matches: (event: PiEvent) => boolean, from = 0): Promise<PiEvent> {
    for (let at = from; ; ) {
      for (; at < this.events.length; at++) if (matches(this.events[at] as PiEvent)) return this.events[at] as PiEvent;
      if (this.#ending) throw this.#ending;
      await once(this.#changes, "change");
    }
  }

  /** Prompts Pi's model to make these calls in one turn, and resolves when Pi is idle again. */
  async calls(calls: Call[], paceMs?: number): Promise<ToolResult[]> {
    const from = this.events.length;
    const named = calls.map(([tool, args]): Call => [tool, args, `parent-${++this.#serial}`]);
    await this.prompt(this.#model.script({ calls: named, paceMs }, "ok").prompt);
    const ends = await Promise.all(
      named.map(([, , id]) => this.event((e) => e.type === "tool_execution_end" && e.toolCallId === id, from)),
    );
    await this.event(
      ({ type }) => type === "agent_settled",
      Math.max(...ends.map((end) => this.events.lastIndexOf(end))),
    );
    return ends.map(({ isError, result }) => ({ isError, text: textOf(result) }));
  }

  /** Calls `subagents_<verb>`, and resolves to the JSON that the model is shown. */
  async call<T = RunDetail>(verb: string, args: object): Promise<T> {
    const [{ isError, text }] = (await this.calls([[`subagents_${verb}`, args]])) as [ToolResult];
    if (isError) throw new Error(text);
    return JSON.parse(text);
  }

  /** Resolves to the text of a call that is refused. */
  async refusal(verb: string, args: object): Promise<string> {
    const [{ isError, text }] = (await this.calls([[`subagents_${verb}`, args]])) as [ToolResult];
    if (!isError) throw new Error(`The call was not refused: ${text}`);
    return text;
  }

  foreground({ prompt }: { prompt: string }, options: object = {}): Promise<RunAnswer> {
    return this.call("run", { prompt, mode: "foreground", ...options });
  }

  async background({ prompt }: { prompt: string }, options: object = {}): Promise<string> {
    return (await this.call("run", { prompt, ...options })).id;
  }

  inspect(id: string): Promise<RunDetail> {
    return this.call("inspect", { id });
  }

  /** Inspects until the run passes the test. */
  async inspectUntil(id: string, passes: (run: RunDetail) => unknown): Promise<RunDetail> {
    for (;;) {
      const run = await this.inspect(id);
      if (passes(run)) return run;
      await this.#pause();
    }
  }

  /** Ends early if Pi reports something, such as the usage of a run that has settled. */
  async #pause(): Promise<void> {
    const over = new AbortController();
    const { signal } = over;
    await Promise.race([once(this.#changes, "change", { signal }), sleep(LOOK_AGAIN_MS, undefined, { signal })]);
    over.abort();
  }

  settled(id: string): Promise<RunDetail> {
    return this.inspectUntil(id, ({ state }) => state !== "running");
  }

  followUps(): string[] {
    return this.events.filter(isFollowUp).map(({ message }) => textOf(message));
  }
}

export function isFollowUp({ type, message }: PiEvent): boolean {
  return type === "message_end" && message.role === "custom";
}
