import type { ExtensionAPI, ExtensionContext, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { DEFAULT_CONCURRENCY, describeTool } from "../../domain/tools.ts";
import { hostModules } from "../../pi/host-modules.ts";
import { runnerOf } from "../../pi/internals.ts";
import { keepChoices } from "../../pi/permissions/answers.ts";
import { memoryOf } from "../../pi/permissions/memory.ts";
import { noteTrustQuestion, trustOf } from "../../pi/trust.ts";
import { ignore } from "../../shared/errors.ts";
import { IN_WORKER } from "../../shared/pi/sdk.ts";
import { plural } from "../../shared/text/wording.ts";
import { notifyConversation } from "./follow-ups/notify.ts";
import type { Outbox } from "./follow-ups/outbox.ts";
import { registerInterface, withRenderers } from "./interface.ts";
import type { SubagentManager } from "./library/api-types.ts";
import { SubagentsApi } from "./library/subagents-api.ts";
import { createSubagentTools } from "./tools.ts";

const RPC_CONFIRM_TIMEOUT_MS = 3000;

/** Registers the five tools. The manager, given or not, is disposed when the session shuts down. */
export function extension(
  pi: ExtensionAPI,
  { manager = new SubagentsApi({}) }: { manager?: SubagentManager } = {},
): void {
  if (IN_WORKER in globalThis) return;
  for (const tool of createSubagentTools(manager)) pi.registerTool(withRenderers(tool));
  if (manager instanceof SubagentsApi) {
    manager.extensionApi = pi;
    warmDuringToolCall(pi, manager);
    addRolesToPrompt(pi, manager);
    const outbox = notifyConversation(pi, manager);
    registerInterface(pi, manager, outbox);
    serveShell(pi, manager, outbox);
    askBeforeLeaving(pi, manager);
    pi.on("session_start", (_event, context) => watchPermissions(context));
  }
  pi.on("session_shutdown", () => manager.dispose?.());
}

/** Starts to record what later launches and permission checks need to know about the session. */
function watchPermissions(context: ExtensionContext): void {
  const { cwd, ui, hasUI } = context;
  const sdk = hostModules()?.sdk;
  if (sdk) noteTrustQuestion(cwd, sdk);
  if (hasUI) keepChoices(ui);
  const runner = sdk && runnerOf(context, sdk);
  if (runner) memoryOf(runner);
}

/** Boots a worker while the model is still streaming its tool call, which takes seconds. */
function warmDuringToolCall(pi: ExtensionAPI, subagents: SubagentsApi): void {
  let calls = 0;
  pi.on("message_update", ({ assistantMessageEvent: event }, context) => {
    if (event.type !== "toolcall_start") return;
    const block = event.partial.content[event.contentIndex];
    if (block?.type !== "toolCall" || !["subagents_run", "subagents_retry"].includes(block.name)) return;
    const expected = ++calls;
    // Errors are ignored here, since the launch will hit them again and report them.
    Promise.all([subagents.manager(), subagents.parent(context)])
      .then(([manager, parent]) => manager.warm(expected, parent))
      .catch(ignore);
  });
  pi.on("turn_start", () => {
    calls = 0;
  });
}

function addRolesToPrompt(pi: ExtensionAPI, subagents: SubagentsApi): void {
  let statedLimit = DEFAULT_CONCURRENCY;
  pi.on("before_agent_start", async ({ systemPromptOptions }, context) => {
    if (!systemPromptOptions.selectedTools.includes("subagents_run")) return;
    const { describeRoles } = await import("../../config/roles/find.ts");
    const { concurrencyAt } = await import("../../config/load-settings.ts");
    const { sdk, agentDir } = await subagents.directories();
    const place = { agentDir, ...trustOf(context, sdk, agentDir) };
    systemPromptOptions.sections.subagent_roles = describeRoles(place);
    const limit = concurrencyAt(place) ?? statedLimit;
    if (limit === statedLimit) return;
    statedLimit = limit;
    pi.registerTool(
      withRenderers({ ...(createSubagentTools(subagents)[0] as ToolDefinition), ...describeTool("run", limit) }),
    );
  });
}

/** Opens the socket just before the first shell command, so that a Pi which runs none opens no socket. */
function serveShell(pi: ExtensionAPI, subagents: SubagentsApi, outbox: Outbox): void {
  let opened: Promise<(() => void) | undefined> | undefined;
  const open = async (context: ExtensionContext): Promise<undefined> => {
    // The user's shell command must run even if it cannot be given the `subagents` command.
    opened ??= import("./shell-access.ts")
      .then(({ openShellAccess }) => openShellAccess(context, subagents, outbox))
      .catch(ignore);
    await opened;
  };
  pi.on("tool_execution_start", ({ toolName }, context) =>
    ["bash", "powershell"].includes(toolName) ? open(context) : undefined,
  );
  pi.on("user_bash", (_event, context) => open(context));
  pi.on("session_shutdown", async () => (await opened)?.());
}

/** Asks before a session switch or fork stops running subagents. Pi has no cancellable event for reload or quit. */
function askBeforeLeaving(pi: ExtensionAPI, subagents: SubagentsApi): void {
  const ask = async (
    _event: unknown,
    { ui, hasUI, mode }: ExtensionContext,
  ): Promise<{ cancel: boolean } | undefined> => {
    const running = subagents.loaded?.liveIds.length;
    if (!running || !hasUI) return undefined;
    // An RPC client may never answer the dialog, so the switch goes ahead after a timeout.
    const signal = mode === "tui" ? undefined : AbortSignal.timeout(RPC_CONFIRM_TIMEOUT_MS);
    const message =
      'Leaving this conversation stops them. With "detach": true in pi-subagent-pool.json they would go on.';
    const isConfirmed = await ui.confirm(`Stop ${plural(running, "running subagent")}?`, message, { signal });
    return { cancel: !isConfirmed && !signal?.aborted };
  };
  pi.on("session_before_switch", ask);
  pi.on("session_before_fork", ask);
}
