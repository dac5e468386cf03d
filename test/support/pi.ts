import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { Conversation, type PiEvent } from "./conversation.ts";
import type { ScriptedModel } from "./model.ts";

export { isFollowUp, type PiEvent } from "./conversation.ts";

/** The real Pi in RPC mode. */
export class Pi extends Conversation {
  readonly process: ChildProcessWithoutNullStreams;
  readonly exited: Promise<unknown[]>;
  stderr = "";
  #serial = 0;

  constructor(args: string[], options: { cwd: string; env: NodeJS.ProcessEnv }, model: ScriptedModel) {
    super(model);
    this.process = spawn(process.execPath, args, options);
    this.exited = once(this.process, "exit").finally(() =>
      this.end(new Error(`Pi exited (${this.process.signalCode ?? this.process.exitCode}): ${this.stderr}`)),
    );
    this.process.stdin.on("error", () => {});
    this.process.stderr.on("data", (chunk) => {
      this.stderr += chunk;
    });
    let unfinished = "";
    this.process.stdout.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = (unfinished + chunk).split("\n");
      unfinished = lines.pop() ?? "";
      this.record(...lines.map((line) => (line.startsWith("{") ? JSON.parse(line) : { type: "stray_output", line })));
    });
  }

  get isAlive(): boolean {
    return this.process.exitCode === null && this.process.signalCode === null;
  }

  write(message: object): void {
    this.process.stdin.write(`${JSON.stringify(message)}\n`);
  }

  send(command: object): Promise<PiEvent> {
    const id = `command-${++this.#serial}`;
    this.write({ id, ...command });
    return this.event((event) => event.type === "response" && event.id === id, this.events.length);
  }

  async prompt(message: string): Promise<void> {
    const { success, error } = await this.send({ type: "prompt", message, streamingBehavior: "followUp" });
    if (!success) throw new Error(error);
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
