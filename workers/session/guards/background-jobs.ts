import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { BUILT_IN_TOOLS } from "../../../protocol/job.ts";
import { currentScope } from "../../containment/scope.ts";

const NOTE =
  "A process that your tool call started is still running. Whatever the tool says, nothing will wake you when it ends: " +
  "your final answer ends this task and stops the process. If you need its result, wait for it with your tools first.";

/**
 * An extension may start a job and promise to wake the model when it ends. We cannot tell such a job from a server that
 * never ends, so we do not wait for it. The model is told so once, with the tool's result, which costs no turn.
 */
export function warnOfBackgroundJobs(pi: ExtensionAPI): void {
  const runningBefore = new Map<string, Set<unknown>>();
  let hasWarned = false;
  pi.on("tool_call", ({ toolName, toolCallId }) => {
    const mayStartJob = !BUILT_IN_TOOLS.includes(toolName) && !/^(mcp|subagents_|codemode$)/.test(toolName);
    if (mayStartJob && !hasWarned) runningBefore.set(toolCallId, new Set(currentScope()?.children));
  });
  pi.on("tool_result", ({ toolCallId }) => {
    const before = runningBefore.get(toolCallId);
    runningBefore.delete(toolCallId);
    if (hasWarned || !before || [...(currentScope()?.children ?? [])].every((child) => before.has(child))) return;
    hasWarned = true;
    pi.sendMessage({ customType: "subagent-background-job", content: NOTE, display: true }, { deliverAs: "steer" });
  });
}
