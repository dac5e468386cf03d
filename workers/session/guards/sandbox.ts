// Holds the session's shell and file tools to the run's sandbox.
import { existsSync } from "node:fs";
import type { AgentSession, ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { isInside, realPath } from "../../../lib/shared/paths.ts";
import { accessTo, describeLimits, explainRefusal } from "../../../lib/system/sandbox/access.ts";
import { inOwnTmp } from "../../../lib/system/sandbox/own-tmp.ts";
import type { Job } from "../../../protocol/job.ts";
import { confined } from "../../containment/sandbox.ts";
import { currentScope } from "../../containment/scope.ts";
import { wrapBeforeUse } from "../pi-internals.ts";

const SHELL_TOOLS = ["bash", "powershell"];

/** It confines the processes that a shell tool starts, so it also covers an extension's replacement of that tool. */
export function confineShellTools(session: AgentSession): void {
  wrapBeforeUse(session, SHELL_TOOLS, (_, execute) => (...args) => {
    // An extension may give one definition to every session of a shared worker.
    const job = currentScope()?.job;
    if (!job) return Promise.reject(new Error("The run has ended."));
    return confined(job.sandbox?.agent, () => execute(...args));
  });
}

/** Adds the reason to a command's output if the sandbox may have refused it something. */
export function explainRefusals(pi: ExtensionAPI, { sandbox, cwd }: Job): void {
  if (!sandbox) return;
  pi.on("tool_result", ({ toolName, content }) => {
    const output = content.map((part) => (part.type === "text" ? part.text : "")).join("\n");
    const reason = SHELL_TOOLS.includes(toolName) && explainRefusal(output, sandbox.agent, realPath(cwd));
    return reason ? { content: [...content, { type: "text", text: `\n\n${reason}` }] } : undefined;
  });
}

/** The file that the run's commands see at this path, if it is in the run's own /tmp. */
export function ownTmpFile(need: "read" | "write", named: string, { sandbox }: Job): string | undefined {
  const own = sandbox && inOwnTmp(named, sandbox.agent);
  // Pi saves a command's long output in the user's /tmp, for the model to read.
  return own && (need === "write" || existsSync(own)) ? own : undefined;
}

/** Why the sandbox forbids a file tool this use of the file, if it does. */
export function sandboxRefusal(need: "read" | "write", named: string, { sandbox, cwd }: Job): string | undefined {
  if (!sandbox) return undefined;
  const file = realPath(named);
  // File tools run in the worker, whose own environment has the providers' keys.
  const access = isInside("/proc", file) ? "none" : accessTo(file, sandbox.agent.rules);
  if (access === "write" || access === need) return undefined;
  return `You may not ${need} ${named}. ${describeLimits(sandbox.agent, realPath(cwd))}`;
}
