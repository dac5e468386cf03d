import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import { parseArguments } from "../../domain/request.ts";
import { describeTool, TOOL_ARGUMENTS, toolResultOf, VERBS } from "../../domain/tools.ts";
import { ignore } from "../../shared/errors.ts";
import { ForegroundRow } from "./foreground-row.ts";
import type { SubagentContext, SubagentManager } from "./library/api-types.ts";
import { SubagentsApi, sessionIdOf } from "./library/subagents-api.ts";

/** The five tools, over any manager. */
export function createSubagentTools(manager: SubagentManager): ToolDefinition[] {
  return VERBS.map((verb) => ({
    ...describeTool(verb),
    // Runs before Pi's own validation, whose refusal would have no code and would echo the whole prompt.
    prepareArguments: (input) => parseArguments(TOOL_ARGUMENTS[verb], input),
    async execute(toolCallId, request, signal, onUpdate, extensionContext) {
      const row = onUpdate && extensionContext?.mode === "tui" ? new ForegroundRow(onUpdate) : undefined;
      const update: SubagentContext["onUpdate"] =
        onUpdate && ((status) => (row ? row.update(status) : onUpdate(toolResultOf(status))));
      const context = { toolCallId, signal, onUpdate: update, extensionContext };
      let answer: unknown;
      try {
        answer = await Reflect.apply(manager[verb], manager, [request, context]);
      } finally {
        row?.stop();
      }
      // The answer must reach the model even if the manager has shut down meanwhile.
      const storageDir =
        manager instanceof SubagentsApi ? (await manager.manager().catch(ignore))?.installation.storageDir : undefined;
      const result = toolResultOf(answer, { storageDir, sessionId: sessionIdOf(context), verb });
      const loaded = manager instanceof SubagentsApi ? manager.loaded : undefined;
      return row && loaded ? row.finish(result, (id) => loaded.inspect(id)) : result;
    },
  }));
}
