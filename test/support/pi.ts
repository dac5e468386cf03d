import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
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

/** The real Pi in RPC mode, whose model calls the tools that a test names. */
export class Pi {
  readonly process: ChildProcessWithoutNullStreams;
  readonly exited: Promise<unknown[]>;
  readonly events: PiEvent[] = [];
  stderr = "";
  readonly #model: ScriptedModel;
  readonly #changes = new EventEmitter().setMaxListeners(0);
  #serial = 0;

  constructor(args: string[], options: { cwd: string; env: NodeJS.ProcessEnv }, model: ScriptedModel) {
    this.#model = model;
    this.process = spawn(process.execPath, args, options);
    this.exited = once(this.process, "exit").finally(() => this.#changes.emit("change"));
    this.process.stdin.on("error", () => {});
    this.process.stderr.on("data", (chunk) => {
      this.stderr += chunk;
    });
    let unfinished = "";
    this.process.stdout.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = (unfinished + chunk).split("\n");
      unfinished = lines.pop() ?? "";
      this.events.push(
        ...lines.map((line) => (line.startsWith("{") ? JSON.parse(line) : { type: "stray_output", line })),
      );
      this.#changes.emit("change");
    });
  }

  get isAlive(): boolean {
    return this.process.exitCode === null && this.process.signalCode === null;
  }

  /** The first matching event at or after this position, past or future. Rejects if Pi exits first. */
  async event(matches: (event: PiEvent) => boolean, from = 0): Promise<PiEvent> {
    for (let at = from; ; ) {
      for (; at < this.events.length; at++) if (matches(this.events[at] as PiEvent)) return this.events[at] as PiEvent;
      if (!this.isAlive)
        throw new Error(`Pi exited (${this.process.signalCode ?? this.process.exitCode}): ${this.stderr}`);
      await once(this.#changes, "change");
    }
  }

  write(message: object): void {
    this.process.stdin.write(`${JSON.stringify(message)}\n`);
  }

  send(command: object): Promise<PiEvent> {
    const id = `command-${++this.#serial}`;
    this.write({ id, ...command });
    return this.event((event) => event.type === "response" && event.id === id, this.events.length);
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

  async prompt(message: string): Promise<void> {
    const { success, error } = await this.send({ type: "prompt", message, streamingBehavior: "followUp" });
    if (!success) throw new Error(error);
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

  /** Inspects until the run passes the test. Each look costs a whole turn of Pi's, so the pauses grow. */
  async inspectUntil(id: string, passes: (run: RunDetail) => unknown): Promise<RunDetail> {
    for (let pauseMs = 100; ; pauseMs = Math.min(2 * pauseMs, 500)) {
      const run = await this.inspect(id);
      if (passes(run)) return run;
      await sleep(pauseMs);
    }
  }

  settled(id: string): Promise<RunDetail> {
    return this.inspectUntil(id, ({ state }) => state !== "running");
  }

  followUps(): string[] {
    return this.events.filter(isFollowUp).map(({ message }) => textOf(message));
  }

  async quit(): Promise<unknown> {
    this.process.stdin.end();
    const [code, signal] = await this.exited;
    return signal ?? code;
  }

  async kill(): Promise<void> {
    this.process.kill("SIGKILL");
    await this.exited;
  }
}

export function isFollowUp({ type, message }: PiEvent): boolean {
  return type === "message_end" && message.role === "custom";
}
