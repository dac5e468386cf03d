// The definitions of the five subagent tools, for Pi's model and for a run that may delegate.

import { join } from "node:path";
import type { AgentToolResult, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { toJsonSchema } from "@valibot/to-json-schema";
import type * as v from "valibot";
import { changeStateOf } from "./applied.ts";
import { fitResult } from "./fit.ts";
import { IdRequest, InspectRequest, RunRequest, SteerRequest } from "./request.ts";
import type { RunDetail } from "./views.ts";
import { shortId } from "./views.ts";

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

export function describeTool(
  verb: Verb,
  concurrency = DEFAULT_CONCURRENCY,
): Pick<ToolDefinition, "name" | "label" | "description" | "parameters"> {
  const description = {
    run:
      "Start a subagent: a separate agent with its own context and your tools. Call it several times to work in parallel: " +
      `the limit is ${concurrency} at once, with no queue. You get a message when a background run ends, so do not poll.`,
    inspect: "Show a subagent run's progress and its value or error, or list all runs.",
    steer: "Send a message to a running subagent.",
    stop: "Stop a running subagent and its commands.",
    retry: "Start a failed or stopped run afresh, under a new ID.",
  }[verb];
  return {
    name: `subagents_${verb}`,
    label: `Subagent ${verb}`,
    description,
    parameters: parametersOf(TOOL_ARGUMENTS[verb]),
  };
}

export function toolResultOf(
  answer: unknown,
  { storageDir, sessionId }: { storageDir?: string; sessionId?: string } = {},
): AgentToolResult<unknown> {
  const pathOf = storageDir === undefined ? undefined : (id: string, file: string) => join(storageDir, id, file);
  const details = fitResult(withNextStep(answer), pathOf, sessionId);
  return { content: [{ type: "text", text: JSON.stringify(details) }], details };
}

/** Adds how to apply the changes. A model would try `git apply`, which silently skips files in a subdirectory. */
function withNextStep(answer: unknown): unknown {
  const { id, changes } = (answer ?? {}) as Partial<RunDetail>;
  if (!id || changeStateOf({ changes }) !== "unapplied") return answer;
  return {
    ...(answer as object),
    changes: { ...changes, next: `To take them, run in your shell: subagents apply ${shortId(id)}` },
  };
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
