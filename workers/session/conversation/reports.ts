import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { mask } from "../../../lib/shared/text/secrets.ts";
import type { HostLink } from "../../host-link.ts";

const DETAIL_LIMIT = 80;

/** Tells the host which tools the session has, calls and pays for. */
export function reportTools(session: AgentSession, link: HostLink): void {
  let riskyCallReported: Promise<void> | undefined;
  session.subscribe((event) => {
    if (event.type === "turn_start") {
      link.report({ type: "tools", names: session.getActiveToolNames() });
    } else if (event.type === "message_end" && event.message.role === "toolResult" && event.message.usage) {
      link.report({ type: "usage", usage: JSON.parse(JSON.stringify(event.message.usage)) });
    } else if (event.type === "tool_execution_start") {
      const call = { id: event.toolCallId, name: event.toolName, state: "running" } as const;
      const isRisky = isFromExtension(call.name, session);
      const sent = link.report({ type: "toolCall", call, isRisky, detail: detailOf(event.args) });
      if (isRisky) riskyCallReported = sent;
    } else if (event.type === "tool_execution_end") {
      const state = event.isError ? "failed" : "completed";
      link.report({ type: "toolCall", call: { id: event.toolCallId, name: event.toolName, state }, isRisky: false });
    }
  });
  // If the tool crashes the process, this report identifies it. So wait until the host has received the report.
  const { agent } = session;
  const { beforeToolCall } = agent;
  agent.beforeToolCall = async (...args) => {
    await riskyCallReported;
    return beforeToolCall?.(...args);
  };
}

function isFromExtension(tool: string, session: AgentSession): boolean {
  const source = session.getAllTools().find(({ name }) => name === tool)?.sourceInfo.source;
  return !!source && source !== "builtin" && source !== "sdk";
}

/** What a call is about: the command, the pattern or the path. */
function detailOf(args: Record<string, unknown> | undefined): string | undefined {
  const text = [args?.command, args?.pattern, args?.path, ...Object.values(args ?? {})].find(
    (arg) => typeof arg === "string",
  );
  return text && mask(text).slice(0, DETAIL_LIMIT).toWellFormed();
}
