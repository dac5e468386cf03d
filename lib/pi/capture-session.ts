import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import type { ExtensionAPI, ExtensionContext, ToolInfo } from "@earendil-works/pi-coding-agent";
import { BUILT_IN_TOOLS, type ParentFlags, type ParentTools } from "../../protocol/job.ts";
import type { Parent } from "../domain/parent.ts";
import type { Ask } from "../domain/permissions.ts";
import type { Sdk } from "../shared/pi/sdk.ts";
import { queueDialog } from "./dialogs.ts";
import { type Installation, piArguments } from "./installation.ts";
import { outlivingSession } from "./internals.ts";
import { permissionsOf } from "./permissions/session.ts";
import { approvalRequester, trustOf } from "./trust.ts";

const DEFAULT_TOOLS = ["read", "bash", "edit", "write"];
const CONTROL_TOOL =
  /^(subagents_(run|inspect|steer|stop|retry)|workflow(_(respond|stop|status|resume|retry|catalog))?)$/;

/** Captures a session as plain values, because its context throws once `/new` or `/reload` has replaced it. */
export function parentOf(
  context: ExtensionContext,
  { sdk, agentDir }: Installation,
  pi?: ExtensionAPI,
  activeTools?: readonly string[],
): Parent {
  const all = pi?.getAllTools() ?? [];
  const pending = pi?.getPendingNamespaces().map(({ namespace }) => namespace.name) ?? [];
  const { ui, sessionManager } = context;
  const ask: Ask | undefined = context.hasUI ? (question, signal) => queueDialog(ui, question, signal) : undefined;
  return {
    sessionId: sessionManager.getSessionId(),
    ...trustOf(context, sdk, agentDir),
    // With no model at all, Pi holds a placeholder.
    model: context.model?.api === "unknown" ? undefined : context.model,
    thinking: context.thinkingLevel ?? pi?.getThinkingLevel() ?? "off",
    tools: toolsOf(activeTools ?? pi?.getActiveTools() ?? DEFAULT_TOOLS, all, pending),
    flags: flagsOf(sdk),
    models: outlivingSession(context.modelRegistry),
    ask,
    requestApproval: ask && approvalRequester(context, ask),
    ...permissionsOf(context, sdk, pi && !activeTools ? () => usableTools(pi) : undefined),
    conversation: () => sessionManager.getBranch(),
  };
}

function usableTools(pi: ExtensionAPI): string[] {
  const { active, indirect } = toolsOf(pi.getActiveTools(), pi.getAllTools(), []);
  return [...active, ...indirect];
}

function toolsOf(active: readonly string[], all: ToolInfo[], pendingNamespaces: string[]): ParentTools {
  const indirect = all
    .filter(({ exposure }) => exposure === "codemode" || exposure === "deferred")
    .map(({ name }) => name);
  const isPassedOn = (name: string): boolean => !CONTROL_TOOL.test(name);
  const replaced = all
    .filter(({ name, sourceInfo }) => BUILT_IN_TOOLS.includes(name) && sourceInfo.source !== "builtin")
    .map(({ name, sourceInfo }) => ({ name, path: sourceInfo.path }));
  return { active: active.filter(isPassedOn), indirect: indirect.filter(isPassedOn), pendingNamespaces, replaced };
}

function flagsOf(sdk: Sdk): ParentFlags {
  const args = piArguments(sdk);
  return {
    noExtensions: args.noExtensions ?? false,
    noSkills: args.noSkills ?? false,
    noMcp: args.noMcp ?? false,
    noContextFiles: args.noContextFiles ?? false,
    extensions: (args.extensions ?? []).map(absolute),
    skills: (args.skills ?? []).map(absolute),
    extensionFlags: [...args.unknownFlags],
  };
}

/** A source that is no file, such as `npm:…` or `builtin:…`, stays as it is. */
function absolute(source: string): string {
  const path = resolve(source.replace(/^~(?=\/)/, homedir()));
  return existsSync(path) ? path : source;
}
