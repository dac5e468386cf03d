import type { ExtensionFactory } from "@earendil-works/pi-coding-agent";
import { toWire } from "../../../lib/shared/pi/sdk.ts";
import type { PermissionDecision } from "../../../protocol/messages.ts";
import type { HostLink } from "../../host-link.ts";

/** The parent's decisions on the calls that are now passing through the child's own handlers, by call ID. */
export type Decisions = Map<string, PermissionDecision>;

/** Our own handlers of the session's events. `first` is loaded before the user's extensions, and `last` after them. */
export type OwnExtensions = Record<"first" | "last", ExtensionFactory>;

/**
 * Has the parent check each tool call, including one that another tool makes. The parent comes before the child's own
 * handlers, so that the user is not asked about a call that they have already forbidden.
 */
export function checkWithParent(link: HostLink, decisions: Decisions, exempt: string | undefined): OwnExtensions {
  return {
    first(pi) {
      pi.on("tool_call", async ({ toolName, toolCallId, parentToolCallId, input }, { signal }) => {
        if (toolName === exempt) return undefined;
        const decision = await link.call(signal, (callId) =>
          link.host.checkToolCall({ callId, toolName, toolCallId, parentToolCallId, input: toWire(input) }),
        );
        if (decision.block) return { block: true, ...decision.block };
        decisions.set(toolCallId, decision);
        return undefined;
      });
      // A call that one of the child's handlers blocks never reaches the last handler.
      pi.on("tool_execution_end", ({ toolCallId }) => {
        decisions.delete(toolCallId);
      });
    },
    last(pi) {
      pi.on("tool_call", ({ toolCallId, input }) => {
        // Both copies of a handler start from what the model wrote, so the parent's rewrite replaces the child's.
        const rewritten = decisions.get(toolCallId)?.input;
        decisions.delete(toolCallId);
        if (rewritten === undefined) return;
        // Pi executes the very object that it gave the handlers.
        for (const key of Object.keys(input)) Reflect.deleteProperty(input, key);
        Object.assign(input, JSON.parse(rewritten));
      });
    },
  };
}
