import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { mask } from "../../../lib/shared/text/secrets.ts";
import type { HostLink } from "../../host-link.ts";

const DETAIL_LIMIT = 80;

/** Tells the host which tools the session has, calls and pays for. */
export function reportTools(session: AgentSession, link: HostLink): void {
  let riskyCallReported: Promise<void> | undefined;
  session.subscribe((event) => {
    if (event.type === "turn_start") link.report({ type: "tools", names: session.getActiveToolNames() });
    if (event.type === "message_end" && event.message.role === "toolResult" && event.message.usage)
      link.report({ type: "usage", usage: JSON.parse(JSON.stringify(event.message.usage)) });
    if (event.type !== "tool_execution_start" && event.type !== "tool_execution_end") return;
    const state = event.type === "tool_execution_start" ? "running" : event.isError ? "failed" : "completed";
    const source =
      state === "running" && session.getAllTools().find(({ name }) => name === event.toolName)?.sourceInfo.source;
    const isRisky = !!source && source !== "builtin" && source !== "sdk";
    const sent = link.report({
      type: "toolCall",
      call: { id: event.toolCallId, name: event.toolName, state },
      isRisky,
      detail: "args" in event ? detailOf(event.args) : undefined,
    });
    if (isRisky) riskyCallReported = sent;
  });
  // If the tool crashes the process, this report identifies it. So wait until the host has received the report.
  const { agent } = session;
  const { beforeToolCall } = agent;
  agent.beforeToolCall = async (...args) => {
    await riskyCallReported;
    return beforeToolCall?.(...args);
  };
}

/** What a call is about: the command, the pattern or the path. */
function detailOf(args: Record<string, unknown> | undefined): string | undefined {
  const text = [args?.command, args?.pattern, args?.path, ...Object.values(args ?? {})].find(
    (arg) => typeof arg === "string",
  );
  return text && mask(text).slice(0, DETAIL_LIMIT).toWellFormed();
}
