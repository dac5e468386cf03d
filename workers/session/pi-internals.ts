// Every use that a worker makes of Pi beyond its public API. docs/architecture.md says why each has no public route.

import type {
  AgentSession,
  Extension,
  ExtensionUIContext,
  RegisteredTool,
  SessionEntry,
  SessionManager,
  ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { SubagentError } from "../../lib/shared/errors.ts";

/** An extension may give the same definition to every session of this worker, and it must be wrapped only once. */
const wrappedTools = new WeakSet<ToolDefinition>();

/** Throws if this Pi lacks something that is patched here, since the patch would then do nothing without saying so. */
export function checkInternals(session: AgentSession, extensions: Extension[]): void {
  const wrapped = ["bash", "read", "grep", "edit", "write"].flatMap((name) => session.getToolDefinition(name) ?? []);
  const present = {
    "agent.prompt": typeof session.agent.prompt === "function",
    "extensionRunner.emitInput": typeof session.extensionRunner.emitInput === "function",
    "sessionManager._persist": typeof session.sessionManager._persist === "function",
    "session.compact": typeof session.compact === "function",
    "extension.tools": extensions.every(({ tools }) => tools instanceof Map),
    "tool.execute": wrapped.every((tool) => Object.getOwnPropertyDescriptor(tool, "execute")?.writable !== false),
  };
  const [missing] = Object.entries(present).find(([, isPresent]) => !isPresent) ?? [];
  if (missing)
    throw new SubagentError("CONFIG_ERROR", `This version of Pi has changed ${missing}. Update pi-subagent-pool.`);
}

/** Changes each entry on its way to the session's file. The conversation in memory keeps the original. */
export function beforePersisting(transcript: SessionManager, change: (entry: SessionEntry) => SessionEntry): void {
  const persist = transcript._persist;
  if (persist) transcript._persist = (entry) => persist.call(transcript, change(entry));
}

/** Keeps forbidden tools out of the session's registry, now and later, so that nothing can offer them. */
export function restrictTools(extension: Extension, mayUse: (name: string) => boolean): void {
  class PermittedTools extends Map<string, RegisteredTool> {
    override set(name: string, tool: RegisteredTool): this {
      return mayUse(name) ? super.set(name, tool) : this;
    }
  }
  extension.tools = new PermittedTools(extension.tools);
}

/** Wraps each of these tools just before it runs, since an extension may replace Pi's tool at any time. */
export function wrapBeforeUse(
  session: AgentSession,
  names: string[],
  wrap: (name: string, execute: ToolDefinition["execute"]) => ToolDefinition["execute"],
): void {
  session.subscribe((event) => {
    if (event.type !== "tool_execution_start" || !names.includes(event.toolName)) return;
    const tool = session.getToolDefinition(event.toolName);
    if (!tool || wrappedTools.has(tool)) return;
    tool.execute = wrap(event.toolName, tool.execute.bind(tool));
    wrappedTools.add(tool);
  });
}

/** Receives Pi's own notices, such as that a provider now bills by use. Pi drops them in a session with no UI. */
export function onOwnNotice({ extensionRunner }: AgentSession, notify: ExtensionUIContext["notify"]): void {
  const getUIContext = extensionRunner.getUIContext.bind(extensionRunner);
  extensionRunner.getUIContext = () => ({ ...getUIContext(), notify });
}

/** Calls the listener with each compaction that an extension starts. */
export function onCompaction(session: AgentSession, listener: (compacted: Promise<unknown>) => void): void {
  const compact = session.compact.bind(session);
  session.compact = (...args) => {
    const compacted = compact(...args);
    listener(compacted);
    return compacted;
  };
}

/**
 * Prompts the session with text that no input handler may expand, run or swallow. With `isSent` false the text is left
 * out of the conversation: Pi starts a run only for a message, and this makes the model go on from where it is.
 */
export function promptAsText(session: AgentSession, text: string, { isSent }: { isSent: boolean }): Promise<void> {
  const { agent, extensionRunner } = session;
  const { prompt } = agent;
  const { emitInput } = extensionRunner;
  extensionRunner.emitInput = async () => ({ action: "continue" });
  agent.prompt = ((messages: AgentSession["messages"]) => {
    agent.prompt = prompt;
    return agent.prompt(messages.filter(({ role }) => isSent || role !== "user"));
  }) as typeof prompt;
  const ran = session.prompt(text, {
    expandPromptTemplates: false,
    source: "extension",
    streamingBehavior: "followUp",
  });
  // Pi has called `emitInput` by now, and an extension's own messages should still reach the input handlers.
  extensionRunner.emitInput = emitInput;
  return ran;
}
