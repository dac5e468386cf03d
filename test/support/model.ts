import { EventEmitter, once } from "node:events";
import { createServer, type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

export type Call = [tool: string, args: unknown, id?: string];

export interface Reply {
  thinking?: string;
  /** A list is streamed chunk by chunk. */
  text?: string | string[];
  calls?: Call[];
  finish?: string;
  usage?: typeof USAGE;
  /** Leaves the stream open, or cuts it, after the text. */
  end?: "hang" | "cut";
  /** An HTTP error, whose message is `text`. */
  status?: number;
  headers?: Record<string, string>;
  /** A pause after each chunk and call, for demos and benchmarks. */
  paceMs?: number;
}

interface Message {
  role: string;
  content: string | { text?: string }[] | null;
}

export interface Request {
  at: number;
  /** The number of assistant messages since the script's prompt. */
  turn: number;
  headers: IncomingHttpHeaders;
  body: { model: string; messages: Message[]; tools?: { function: { name: string } }[]; reasoning_effort?: string };
  system: string;
  users: string[];
  tools: string[];
  lastToolResult: string | undefined;
  closed: Promise<unknown>;
}

export type Step = string | Reply | ((request: Request) => string | Reply | Promise<string | Reply>);

/** What a reply reports, unless it has a usage of its own. */
const USAGE = { input: 100, output: 10 };

/** What the model does, turn by turn, in any conversation that has this prompt. */
export class Script extends EventEmitter {
  readonly prompt: string;
  readonly steps: Step[];
  readonly requests: Request[] = [];

  constructor(prompt: string, steps: Step[]) {
    super();
    this.prompt = prompt;
    this.steps = steps;
  }

  /** The script's nth request, counted over all attempts. */
  async request(n = 0): Promise<Request> {
    while (!this.requests[n]) await once(this, "request");
    return this.requests[n];
  }
}

/** An OpenAI-compatible model on loopback. It is the only thing that the tests do not have for real. */
export class ScriptedModel {
  /** Answers conversations that have no script, and turns past a script's end. */
  fallback: Step = "ok";
  requestCount = 0;
  readonly #scripts: Script[] = [];
  readonly #server = createServer((request, response) =>
    this.#serve(request, response).catch(() => response.destroy()),
  );
  #calls = 0;

  async start(): Promise<this> {
    await once(this.#server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }), "listening");
    return this;
  }

  get url(): string {
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}/v1`;
  }

  script(...steps: Step[]): Script {
    return this.scriptFor(`Do task ${this.#scripts.length}.`, ...steps);
  }

  scriptFor(prompt: string, ...steps: Step[]): Script {
    const script = new Script(prompt, steps);
    this.#scripts.push(script);
    return script;
  }

  close(): void {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  async #serve(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const body = (await json(incoming)) as Request["body"];
    const said = (...roles: string[]): string[] => body.messages.filter(({ role }) => roles.includes(role)).map(textOf);
    const scriptOf = (message: Message): Script | undefined =>
      message.role === "user" ? this.#scripts.findLast(({ prompt }) => textOf(message).includes(prompt)) : undefined;
    const from = Math.max(0, body.messages.findLastIndex(scriptOf));
    const script = scriptOf(body.messages[from] as Message);
    const request: Request = {
      at: performance.now(),
      turn: body.messages.slice(from).filter(({ role }) => role === "assistant").length,
      headers: incoming.headers,
      body,
      system: said("system", "developer").join("\n"),
      users: said("user"),
      tools: (body.tools ?? []).map((tool) => tool.function.name).sort(),
      lastToolResult: said("tool").at(-1),
      closed: new Promise((resolve) => response.once("close", resolve)),
    };
    this.requestCount++;
    script?.requests.push(request);
    script?.emit("request");
    const step = script?.steps[request.turn] ?? this.fallback;
    const reply = typeof step === "function" ? await step(request) : step;
    await this.#send(typeof reply === "string" ? { text: reply } : reply, body.model, response);
  }

  async #send(reply: Reply, model: string, response: ServerResponse): Promise<void> {
    if (reply.status) {
      response.writeHead(reply.status, { "content-type": "application/json", ...reply.headers });
      return void response.end(JSON.stringify({ error: { message: reply.text ?? "scripted error" } }));
    }
    response.writeHead(200, { "content-type": "text/event-stream" });
    const event = (choice: object, usage?: object): string =>
      `data: ${JSON.stringify({ id: "reply", model, choices: [choice], usage })}\n\n`;
    const deltas = [
      ...(reply.thinking ? [{ reasoning_content: reply.thinking }] : []),
      ...[reply.text ?? []].flat().map((content) => ({ content })),
      ...(reply.calls ?? []).map(([name, args, id = `call-${++this.#calls}`], index) => ({
        tool_calls: [{ index, id, type: "function", function: { name, arguments: JSON.stringify(args) } }],
      })),
    ];
    for (const delta of deltas) {
      if (response.destroyed) return;
      response.write(event({ delta }));
      if (reply.paceMs) await sleep(reply.paceMs);
    }
    if (reply.end === "hang") return;
    if (reply.end === "cut") return void response.write(": cut\n\n", () => response.destroy());
    const finish_reason = reply.finish ?? (reply.calls ? "tool_calls" : "stop");
    const usage = reply.usage ?? USAGE;
    response.end(
      `${event({ delta: {}, finish_reason }, { prompt_tokens: usage.input, completion_tokens: usage.output })}data: [DONE]\n\n`,
    );
  }
}

export function textOf({ content }: Pick<Message, "content">): string {
  return typeof content === "string" ? content : (content ?? []).map((part) => part.text ?? "").join("");
}
