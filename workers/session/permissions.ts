import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { toWire } from "../../lib/shared/pi.ts";
import type { HostLink } from "../host-link.ts";
import { knownAnswers } from "./dialogs.ts";

const UNCHECKED = "The parent could not check this call, since this version of Pi is not supported.";

/**
 * Puts each tool call to the parent, also one that another tool makes. The parent comes before the child's own
 * handlers, so that the user is not asked about a call that they have already forbidden.
 */
export function checkWithParent(
  { extensionRunner: runner, agent }: AgentSession,
  link: HostLink,
  exempt?: string,
): void {
  const hasHandlers = runner.hasHandlers.bind(runner);
  const emitToolCall = runner.emitToolCall.bind(runner);
  const judged = new Set<string>();
  runner.hasHandlers = (type) => type === "tool_call" || hasHandlers(type);
  runner.emitToolCall = async (event) => {
    const { toolName, toolCallId, parentToolCallId } = event;
    if (!parentToolCallId) judged.add(toolCallId);
    if (toolName === exempt) return emitToolCall(event);
    const { block, input, answers } = await link.call(agent.signal, (callId) =>
      link.host.checkToolCall({ callId, toolName, toolCallId, parentToolCallId, input: toWire(event.input) }),
    );
    if (block) return { block: true, ...block };
    const own = await knownAnswers.run(answers, emitToolCall, event);
    // Both copies of a handler start from what the model wrote, so a rewrite is made once.
    if (input !== undefined) replaceContent(event.input, JSON.parse(input));
    return own;
  };
  // The two methods above are not public. If a later Pi stops calling them, no call may pass unchecked.
  const { beforeToolCall } = agent;
  agent.beforeToolCall = async (context, signal) => {
    const result = await beforeToolCall?.(context, signal);
    return judged.delete(context.toolCall.id) ? result : { block: true, reason: UNCHECKED, terminate: true };
  };
}

/** Pi executes the object that it gave the handlers. */
function replaceContent(target: object, content: object): void {
  for (const key of Object.keys(target)) Reflect.deleteProperty(target, key);
  Object.assign(target, content);
}
