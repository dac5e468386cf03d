// The definitions of the five subagent tools, for Pi's model and for a run that may delegate.

import { join } from "node:path";
import type { AgentToolResult, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { toJsonSchema } from "@valibot/to-json-schema";
import type * as v from "valibot";
import { isPlainObject } from "../shared/input/schemas.ts";
import { changeStateOf } from "./changes/applied.ts";
import { fitResult } from "./fit.ts";
import { howToApply, LEAVE_STOPPED } from "./notices.ts";
import { IdRequest, InspectRequest, RunRequest, SteerRequest } from "./request.ts";
import type { RunDetail } from "./views.ts";
import { answerOf } from "./views.ts";

export const DEFAULT_CONCURRENCY = 8;
export const TOOL_ARGUMENTS = {
  run: RunRequest,
  inspect: InspectRequest,
  steer: SteerRequest,
  stop: IdRequest,
  retry: IdRequest,
};
type Verb = keyof typeof TOOL_ARGUMENTS;
export const VERBS = Object.keys(TOOL_ARGUMENTS) as Verb[];

type Arguments = v.StrictObjectSchema<v.ObjectEntries, undefined>;

/** Each tool's line in the system prompt's list. */
const SNIPPETS: Record<Verb, string> = {
  run: "Delegate a task",
  inspect: "Read a run's result",
  steer: "Redirect a run",
  stop: "Stop a run",
  retry: "Restart a run",
};
const GUIDELINE =
  "Delegate long searches, reviews and independent tasks, not quick ones. Subagents that edit in parallel each need a worktree";

export function describeTool(
  verb: Verb,
  concurrency = DEFAULT_CONCURRENCY,
): Pick<ToolDefinition, "name" | "label" | "description" | "parameters" | "promptSnippet" | "promptGuidelines"> {
  const description = {
    run:
      "Start a subagent: a separate agent with its own context and your tools. Call it several times to work in parallel: " +
      `the limit is ${concurrency} at once, with no queue. You get a message when background runs end, so do not poll.`,
    inspect: "Show a subagent run's progress and its value or error, or list all runs.",
    steer: "Send a message to a running subagent.",
    stop: "Stop a running subagent and its commands.",
    retry: "Start a failed or stopped run afresh, under a new ID.",
  }[verb];
  return {
    name: `subagents_${verb}`,
    label: `Subagent ${verb}`,
    description,
    promptSnippet: SNIPPETS[verb],
    promptGuidelines: verb === "run" ? [GUIDELINE] : [],
    parameters: parametersOf(TOOL_ARGUMENTS[verb]),
  };
}

export function toolResultOf(
  answer: unknown,
  { storageDir, sessionId, verb }: { storageDir?: string; sessionId?: string; verb?: Verb } = {},
): AgentToolResult<unknown> {
  const pathOf = storageDir === undefined ? undefined : (id: string, file: string) => join(storageDir, id, file);
  const details = fitResult(isPlainObject(answer) ? forModel(answer as RunDetail, verb) : answer, pathOf, sessionId);
  return { content: [{ type: "text", text: JSON.stringify(details) }], details };
}

/** Puts the outcome before the bookkeeping, and adds what to do next. */
function forModel(run: RunDetail, verb: Verb | undefined): object {
  const { id, state, changes } = run;
  const shown: Record<string, unknown> = { ...answerOf(run), ...run };
  // A model would try `git apply`, which silently skips files in a subdirectory.
  if (id && changeStateOf({ changes }) === "unapplied") shown.changes = { ...changes, next: howToApply(id) };
  // The model was waiting for this run, so it cannot have stopped it.
  if (state === "stopped" && (verb === "run" || verb === "retry")) shown.note = `The user stopped it. ${LEAVE_STOPPED}`;
  return shown;
}

/** Converts to JSON Schema, using only keywords that every provider accepts. Calls are still validated in full. */
function parametersOf(schema: Arguments): ToolDefinition["parameters"] {
  const { $schema, ...parameters } = toJsonSchema(schema, {
    errorMode: "ignore",
    overrideSchema: ({ valibotSchema }) => (valibotSchema.type === "record" ? { type: "object" } : undefined),
    overrideAction: ({ valibotAction, jsonSchema: { maxLength, maxItems, ...portable } }) =>
      valibotAction.type === "max_length" ? portable : undefined,
  });
  return parameters;
}
