// The wire contract. Each worker has one port, used in both directions, so messages keep their order.

import type { ChildProcess } from "node:child_process";
import { deserialize, serialize } from "node:v8";
import type { MessagePort } from "node:worker_threads";
import type { AssistantMessage } from "@earendil-works/pi-ai";
import type { AgentToolResult } from "@earendil-works/pi-coding-agent";
import { type Endpoint, expose, wrap } from "comlink";
import type { Ending } from "./endings.ts";
import type { Job } from "./job.ts";
import type {
  Aftermath,
  Answer,
  CommandResult,
  ModelRequest,
  ProposedCall,
  Question,
  Report,
  RequestHook,
  Ruling,
  RuntimeCall,
  StreamDelta,
} from "./messages.ts";

/** What the main thread may ask of a worker. No call settles once the worker has died. */
export interface WorkerApi {
  /** Imports Pi from the first of these module URLs that works. */
  boot(piModules: string[]): Promise<void>;
  /** Warms the code of an attempt, for a worker that has no run yet. A run that comes meanwhile waits for it. */
  rehearse(): Promise<Ending | undefined>;
  /** Resolves when the attempt's session has closed. Its outcome comes earlier, through `settle`. */
  run(key: string, job: Job): Promise<Aftermath>;
  /** Resolves when the worker has collected its dead children. A thread that ends sooner leaves zombies. */
  reap(): Promise<void>;
  ping(): Promise<void>;
  attempts: Record<string, AttemptGuest>;
}

/** What a worker may ask of the main thread. */
export interface HostApi {
  /** An error escaped, from this run if that is known. The worker stays up, so that it can reap, until the host ends it. */
  crashed(cause: string, runId: string | undefined): Promise<void>;
  attempts: Record<string, AttemptHost>;
}

/** What the main thread may ask of the pool's process, on channel 0. Each thread has the channel of its number. */
export interface ThreadsApi {
  /** Starts a thread. Resolves when it has ended, to a phrase that can follow "The worker". */
  run(thread: number): Promise<string>;
  memoryBytes(thread: number): Promise<number | undefined>;
  end(thread: number): Promise<void>;
}

/** The worker's side of one attempt. */
export interface AttemptGuest {
  steer(message: string): Promise<void>;
  abort(): Promise<void>;
  deltas(callId: number, deltas: StreamDelta[]): Promise<void>;
  hook(callId: number, name: RequestHook, value: unknown): Promise<unknown>;
  /** Runs the test gate, while the worker waits in `settle`. */
  verify(command: string, timeoutMs: number): Promise<CommandResult>;
}

/** The main thread's side of one attempt. It validates every argument. */
export interface AttemptHost {
  report(report: Report): Promise<void>;
  /** Resolves to the final message, after all of its deltas. A provider's error is such a message. */
  stream(request: ModelRequest): Promise<{ message: AssistantMessage; isHopeless?: boolean }>;
  callRuntime(call: RuntimeCall): Promise<unknown>;
  /** Calls one of the five tools. */
  delegate(callId: number, tool: string, args: unknown): Promise<AgentToolResult<unknown>>;
  ask(question: Question): Promise<Answer>;
  judge(call: ProposedCall): Promise<Ruling>;
  /** Resolves when no other run, nor the parent, is changing this file. It is the caller's until `cancel`. */
  holdFile(callId: number, path: string): Promise<void>;
  /** Withdraws a stream, a question, a ruling or a hold. */
  cancel(callId: number): Promise<void>;
  /**
   * True accepts the outcome. Otherwise the attempt must answer a message and settle again: the text of the test gate's
   * objection or, after false, a steer that is already on its way.
   */
  settle(outcome: Ending, steersSeen: number): Promise<boolean | string>;
}

export interface Port {
  send(message: unknown): void;
  listen(receive: (message: unknown) => void): void;
}

/**
 * Carries each message as bytes, so that the pool's process can pass it on unread. Node would throw where nobody can
 * catch it at a message that cannot be read, or drop it and leave its call pending for ever.
 */
export function asBytes(port: Port, lost: (error: unknown) => void): Port {
  const read = (bytes: unknown): unknown => {
    try {
      return deserialize(bytes as Uint8Array);
    } catch (error) {
      return void lost(error);
    }
  };
  return {
    send: (message) => port.send(serialize(message)),
    listen: (receive) => port.listen((bytes) => receive(read(bytes))),
  };
}

export function threadPort(port: MessagePort): Port {
  return { send: (message) => port.postMessage(message), listen: (receive) => port.on("message", receive) };
}

/** Many ports over one, each by its number. */
export function channelsOf(port: Port): (channel: number) => Port & { close(): void } {
  const listeners = new Map<number, (message: unknown) => void>();
  port.listen((sent) => {
    const [channel, message] = sent as [number, unknown];
    listeners.get(channel)?.(message);
  });
  return (channel) => ({
    send: (message) => port.send([channel, message]),
    listen: (receive) => listeners.set(channel, receive),
    close: () => listeners.delete(channel),
  });
}

/** The port of an IPC channel, from either end. A message to a process that has gone is dropped. */
export function ipcPort(peer: ChildProcess | NodeJS.Process): Port {
  const send = (peer as ChildProcess).send?.bind(peer);
  return {
    send: (message) => void (peer.connected && send(message as object, () => {})),
    listen: (receive) => peer.on("message", receive),
  };
}

/** Serves `local` on the port and returns the other side. Keep the result: comlink hangs up when it is collected. */
export function connect<Local, Other>(port: Port, local: Local): Other {
  const listeners: ((event: { data: unknown }) => void)[] = [];
  port.listen((data) => {
    for (const listener of listeners) listener({ data });
  });
  const endpoint = {
    postMessage: (message: unknown) => port.send(message),
    addEventListener: (_type: string, listener: (typeof listeners)[number]) => listeners.push(listener),
    removeEventListener: () => {},
  } as unknown as Endpoint;
  expose(local, endpoint);
  return wrap(endpoint) as Other;
}
