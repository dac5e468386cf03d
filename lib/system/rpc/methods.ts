// The RPC methods that processes on one machine call on each other: a shell, a Pi, and a detached manager.

import * as v from "valibot";
import { opaque } from "../../../protocol/job.ts";
import { type Answer, type PermissionDecision, Question } from "../../../protocol/messages.ts";
import type { ParentFacts } from "../../domain/parent.ts";
import { CallToCheck, PermissionState, Restrictions } from "../../domain/permissions.ts";
import type { RunStatus, RunSummary, Spending } from "../../domain/record.ts";
import { Launch, SteerRequest } from "../../domain/request.ts";
import type { DescribedRun, RunDetail } from "../../domain/views.ts";

/** The environment variable that gives commands in Pi's shell the path of that Pi's socket. */
export const CONVERSATION = "PI_SUBAGENTS_CONVERSATION";
/** The environment variable that names the server of a queue. Its value may hold a password. */
export const QUEUE_VARIABLE = "SUBAGENTS_QUEUE";

/** Raise it when a method or the wire changes, so that a launch does not reuse an older release's detached manager. */
export const RPC_VERSION = 5;

const RunId = v.object({ id: v.string() });

/** Each method's one argument. */
export const ARGUMENTS = {
  ping: v.object({}),
  start: v.object({ launch: Launch, parentRunId: v.optional(v.string()) }),
  steer: SteerRequest,
  stop: RunId,
  describe: RunId,
  subscribe: RunId,
  completeId: RunId,
  wait: RunId,
  list: v.object({}),
  execute: v.object({ plan: opaque<object>(), permissionState: v.optional(PermissionState) }),
  setRestrictions: v.object({ ...RunId.entries, restrictions: Restrictions }),
  relayQuestion: v.object({ ...RunId.entries, question: Question }),
  progress: opaque<RunStatus>(),
  ask: Question,
  withdraw: v.object({ callId: v.number() }),
  checkToolCall: CallToCheck,
  noteRestrictions: Restrictions,
  describeParent: v.object({}),
  markSeen: v.array(v.string()),
  addUsage: v.array(opaque<Spending>()),
} satisfies Record<keyof Methods, v.GenericSchema>;

/** Served by every manager. */
export interface RunService {
  /** Starts a child run of `parentRunId`, or without that a run of the manager's conversation. */
  start(argument: { launch: Launch; parentRunId?: string }): Promise<RunStatus>;
  steer(argument: SteerRequest): Promise<unknown>;
  stop(argument: { id: string }): Promise<unknown>;
  describe(argument: { id: string }): Promise<DescribedRun>;
  /** Makes the caller a `Subscriber` of a detached run. Resolves when the run has settled. */
  subscribe(argument: { id: string }): Promise<unknown>;
  /** Only a detached manager serves this. It starts a run that the caller has planned. */
  execute(argument: { plan: object; permissionState?: PermissionState }): Promise<RunStatus>;
  /** A subscriber calls this whenever its restrictions change. */
  setRestrictions(argument: { id: string; restrictions: Restrictions }): Promise<unknown>;
  /** Passes a question from a subscriber's permission check through the run, so that the run shows as waiting. */
  relayQuestion(argument: { id: string; question: Question }): Promise<Answer>;
}

/** Served to the commands of a sandboxed run, which cannot open the store. It knows only that run's own child runs. */
export interface SandboxService extends Pick<RunService, "start" | "stop" | "describe"> {
  completeId(argument: { id: string }): Promise<string>;
  wait(argument: { id: string }): Promise<RunDetail>;
  list(argument: object): Promise<RunSummary[]>;
}

/** Served by a Pi that has subscribed to a detached run. */
export interface Subscriber {
  progress(status: RunStatus): Promise<unknown>;
  ask(question: Question): Promise<Answer>;
  withdraw(question: { callId: number }): Promise<unknown>;
  checkToolCall(call: CallToCheck): Promise<PermissionDecision>;
}

/** Served by a Pi to the commands in its shell. */
export interface Conversation extends Pick<Subscriber, "checkToolCall"> {
  describeParent(
    argument: object,
  ): Promise<ParentFacts & { agentDir: string; storageDir: string; permissionState?: PermissionState }>;
  /** The command has printed the outcomes of these runs, so they need no follow-up. */
  markSeen(ids: string[]): Promise<unknown>;
  addUsage(spending: Spending[]): Promise<unknown>;
}

/** Served by a command to the Pi whose shell it is in. */
export interface ShellCommand {
  noteRestrictions(restrictions: Restrictions): Promise<unknown>;
}

export type Methods = RunService &
  SandboxService &
  Subscriber &
  ShellCommand &
  Conversation & { ping(argument: object): Promise<unknown> };
