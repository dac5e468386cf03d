// The wire contract. Each worker has one port, used in both directions, so messages keep their order.

import type { AgentToolResult } from "@earendil-works/pi-coding-agent";
import type { Job } from "./job.ts";
import type {
  Answer,
  AttemptSummary,
  CommandResult,
  ModelAnswer,
  ModelRequest,
  PermissionDecision,
  ProposedCall,
  Question,
  Report,
  RequestHook,
  RuntimeCall,
  StreamDelta,
  Verdict,
  VerifyCall,
} from "./messages.ts";
import type { Ending } from "./outcome.ts";

/** What the main thread may ask of a worker. No call settles once the worker has died. */
export interface WorkerApi {
  /** Imports Pi from the first of these module URLs that works. */
  boot(piModules: string[]): Promise<void>;
  /** Runs a dummy attempt to load and compile code in an idle worker. A run that arrives meanwhile waits for it. */
  warmUp(): Promise<Ending | undefined>;
  /** Resolves when the attempt's session has closed. Its outcome comes earlier, through `settle`. */
  run(key: string, job: Job): Promise<AttemptSummary>;
  /** Resolves when the worker has collected its dead children. A thread that ends sooner leaves zombies. */
  reap(): Promise<void>;
  ping(): Promise<void>;
  attempts: Record<string, AttemptGuest>;
}

/** What a worker may ask of the main thread. */
export interface HostApi {
  /** Reports an uncaught error, and its run if known. The worker stays up to reap children until the host ends it. */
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
  /** More credentials to mask, beside the job's. */
  addSecrets(secrets: string[]): Promise<void>;
  steer(message: string): Promise<void>;
  abort(): Promise<void>;
  deltas(callId: number, deltas: StreamDelta[]): Promise<void>;
  hook(callId: number, name: RequestHook, value: unknown): Promise<unknown>;
  /** Runs the verify command, while the worker waits in `settle`. */
  verify(call: VerifyCall): Promise<CommandResult>;
}

/** The main thread's side of one attempt. It validates every argument. */
export interface AttemptHost {
  report(report: Report): Promise<void>;
  /** Resolves after the last of the answer's deltas. */
  stream(request: ModelRequest): Promise<ModelAnswer>;
  /**
   * A session must call this before it acts on an answer that has `trustedUntil`. After that time it must also wait for
   * the call to succeed: its worker has been blocked, and the attempt may have moved to another.
   */
  takeTurn(): Promise<void>;
  callRuntime(call: RuntimeCall): Promise<unknown>;
  /** Calls one of the five tools. */
  delegate(callId: number, tool: string, args: unknown): Promise<AgentToolResult<unknown>>;
  ask(question: Question): Promise<Answer>;
  checkToolCall(call: ProposedCall): Promise<PermissionDecision>;
  /** Acquires a lock on the file, shared with other runs and the parent. `cancel` releases it. */
  lockFile(callId: number, path: string): Promise<void>;
  /** Cancels a stream, a question or a permission check, or releases a file lock. */
  cancel(callId: number): Promise<void>;
  /** Proposes an outcome, reached with the first `steersSeen` steering messages in the conversation. */
  settle(outcome: Ending, steersSeen: number): Promise<Verdict>;
}
