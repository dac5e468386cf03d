// What processes on one machine ask of each other: a shell, a Pi, and a detached manager.

import * as v from "valibot";
import { opaque } from "../../protocol/job.ts";
import type { Answer, PermissionDecision } from "../../protocol/messages.ts";
import { Question } from "../../protocol/messages.ts";
import { CommandOptions } from "../domain/options.ts";
import type { ParentFacts } from "../domain/parent.ts";
import { CallToCheck, PermissionState } from "../domain/permissions.ts";
import type { RunStatus, Spending } from "../domain/record.ts";
import { ContinueRequest, RunRequest, SteerRequest } from "../domain/request.ts";
import type { DescribedRun } from "../domain/views.ts";
import { SubagentError } from "../shared/errors.ts";

/** In the environment of Pi's shell: the socket of its conversation. */
export const CONVERSATION = "PI_SUBAGENTS_CONVERSATION";

const id = v.string();
const verification = v.optional(CommandOptions);
const Launch = v.union([
  v.object({ request: RunRequest, verification }),
  v.object({ continuation: ContinueRequest, verification }),
]);
export type Launch = v.InferOutput<typeof Launch>;

const ARGUMENTS = {
  // Of any manager.
  steer: SteerRequest,
  stop: v.object({ id }),
  describe: v.object({ id }),
  /** Launches a child of this run, for a command in its shell. */
  delegate: v.object({ id, launch: Launch }),

  // Of a detached manager.
  adopt: v.object({ plan: opaque<object>(), permissionState: v.optional(PermissionState) }),
  /** Has the run's progress and questions sent to the caller, and is answered when the run has settled. */
  attach: v.object({ id }),
  /** A question that has come up in a ruling on this run's call. */
  consult: v.object({ id, question: Question }),

  // Of whoever has attached.
  progress: v.object({ status: opaque<RunStatus>() }),
  ask: v.object({ question: Question }),
  withdraw: v.object({ callId: v.number() }),

  // Of a Pi, by a manager elsewhere that has one of its runs.
  checkToolCall: v.object({ call: CallToCheck }),

  // Of a Pi, by a command in its shell.
  facts: v.object({}),
  start: v.object({ launch: Launch }),
  /** The command has shown these outcomes. */
  seen: v.object({ ids: v.array(id) }),
  charge: v.object({ spending: v.array(opaque<Spending>()) }),
};

interface Answers {
  describe: DescribedRun;
  delegate: RunStatus;
  adopt: RunStatus;
  ask: Answer;
  consult: Answer;
  checkToolCall: PermissionDecision;
  facts: ParentFacts & { agentDir: string; storageDir: string; permissionState?: PermissionState };
  start: RunStatus;
}

export type Order = keyof typeof ARGUMENTS;
export type ArgumentsOf<O extends Order> = v.InferOutput<(typeof ARGUMENTS)[O]>;
export type AnswerTo<O extends Order> = O extends keyof Answers ? Answers[O] : unknown;
export type Handlers = { [O in Order]?: (args: ArgumentsOf<O>) => AnswerTo<O> | Promise<AnswerTo<O>> };

export async function obey(handlers: Handlers, order: Order, args: unknown): Promise<unknown> {
  const handler = Object.hasOwn(handlers, order) ? handlers[order] : undefined;
  if (!handler)
    throw new SubagentError("AGENT_FAILED", `That process cannot "${order}". Update it, and start it again.`);
  return handler(v.parse(ARGUMENTS[order], args) as never);
}
