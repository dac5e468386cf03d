import { join } from "node:path";
import type { AgentToolResult, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { toJsonSchema } from "@valibot/to-json-schema";
import type * as v from "valibot";
import { ignore } from "../../protocol/errors.ts";
import { IdRequest, InspectRequest, parseArguments, RunRequest, SteerRequest } from "../shapes/request.ts";
import type { SubagentContext, SubagentManager } from "./api.ts";
import { fitResult } from "./fit.ts";
import { Service } from "./service.ts";

type Arguments = v.StrictObjectSchema<v.ObjectEntries, undefined>;

/** The five tools, over any manager. */
export function createSubagentTools(manager: SubagentManager): ToolDefinition[] {
  const tool = <Schema extends Arguments>(
    verb: string,
    schema: Schema,
    description: string,
    call: (request: v.InferOutput<Schema>, context: SubagentContext) => Promise<unknown>,
  ): ToolDefinition => ({
    name: `subagents_${verb}`,
    label: `Subagent ${verb}`,
    description,
    parameters: parametersOf(schema),
    // Runs before Pi's own validation, whose refusal would have no code and would echo the whole prompt.
    prepareArguments: (input) => parseArguments(schema, input),
    async execute(toolCallId, request, signal, onUpdate, extensionContext) {
      const update: SubagentContext["onUpdate"] = onUpdate && ((status) => onUpdate(toolResultOf(status)));
      const answer = await call(request as v.InferOutput<Schema>, {
        toolCallId,
        signal,
        onUpdate: update,
        extensionContext,
      });
      const storageDir =
        manager instanceof Service ? (await manager.manager().catch(ignore))?.installation.storageDir : undefined;
      return toolResultOf(answer, storageDir === undefined ? undefined : (id, file) => join(storageDir, id, file));
    },
  });

  return [
    tool(
      "run",
      RunRequest,
      "Start a subagent: a separate agent with its own context and your tools. Call it several times to work in parallel. " +
        "You get a message when a background run ends, so do not poll.",
      (request, context) => manager.run(request, context),
    ),
    tool(
      "inspect",
      InspectRequest,
      "Show a subagent run's progress and its value or error, or list all runs.",
      (request, context) => manager.inspect(request, context),
    ),
    tool("steer", SteerRequest, "Send a message to a running subagent.", (request, context) =>
      manager.steer(request, context),
    ),
    tool("stop", IdRequest, "Stop a running subagent and its commands.", (request, context) =>
      manager.stop(request, context),
    ),
    tool("retry", IdRequest, "Start a failed or stopped run afresh, under a new ID.", (request, context) =>
      manager.retry(request, context),
    ),
  ];
}

function toolResultOf(answer: unknown, pathOf?: (id: string, file: string) => string): AgentToolResult<unknown> {
  const details = fitResult(answer, pathOf);
  return { content: [{ type: "text", text: JSON.stringify(details) }], details };
}

/** Only keywords that every provider takes. The checks that are left out still apply when the tool is called. */
function parametersOf(schema: Arguments): ToolDefinition["parameters"] {
  const { $schema, ...parameters } = toJsonSchema(schema, {
    errorMode: "ignore",
    overrideSchema: ({ valibotSchema }) => (valibotSchema.type === "record" ? { type: "object" } : undefined),
    overrideAction: ({ valibotAction, jsonSchema: { maxLength, maxItems, ...portable } }) =>
      valibotAction.type === "max_length" ? portable : undefined,
  });
  return parameters;
}
