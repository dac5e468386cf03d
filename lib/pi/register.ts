import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../protocol/errors.ts";
import { IN_WORKER } from "../../protocol/pi.ts";
import { isPlainObject } from "../input/schemas.ts";
import type { Manager } from "../runs/manager.ts";
import type { SubagentManager } from "./api.ts";
import { FollowUps, needsFollowUp, noticeOf } from "./follow-ups.ts";
import { hostModules } from "./host-modules.ts";
import { registerInterface, withRows } from "./interface.ts";
import { Service } from "./service.ts";
import { createSubagentTools } from "./tools.ts";
import { chargeSession } from "./usage.ts";

/** Registers the five tools. The manager, given or not, is disposed when the session shuts down. */
export function extension(pi: ExtensionAPI, { manager = new Service({}) }: { manager?: SubagentManager } = {}): void {
  if (IN_WORKER in globalThis) return;
  for (const tool of createSubagentTools(manager)) pi.registerTool(withRows(tool));
  if (manager instanceof Service) {
    manager.extensionApi = pi;
    warmWhileTyping(pi, manager);
    tellAboutRoles(pi, manager);
    manager.whenLoaded((loaded) => chargeSession(pi, loaded));
    registerInterface(pi, manager, followUpsFor(pi, manager));
  }
  pi.on("session_shutdown", () => manager.dispose?.());
}

/** A model takes seconds to write a call, which is time enough to boot its worker. */
function warmWhileTyping(pi: ExtensionAPI, service: Service): void {
  let calls = 0;
  pi.on("message_update", ({ assistantMessageEvent: event }, context) => {
    if (event.type !== "toolcall_start") return;
    const block = event.partial.content[event.contentIndex];
    if (block?.type !== "toolCall" || !["subagents_run", "subagents_retry"].includes(block.name)) return;
    const expected = ++calls;
    const place = { cwd: context.cwd, trusted: context.isProjectTrusted() };
    // The launch will meet the same trouble, and can report it.
    service
      .manager()
      .then((manager) => manager.warm(expected, place))
      .catch(ignore);
  });
  pi.on("turn_start", () => {
    calls = 0;
  });
}

function tellAboutRoles(pi: ExtensionAPI, { dependencies }: Service): void {
  pi.on("before_agent_start", async ({ systemPromptOptions }, context) => {
    if (!systemPromptOptions.selectedTools.includes("subagents_run")) return;
    const { describeRoles } = await import("../launch/roles.ts");
    const sdk = hostModules()?.sdk ?? (await (await import("../launch/installation.ts")).findSdk());
    const place = {
      agentDir: dependencies.agentDir ?? sdk.getAgentDir(),
      cwd: context.cwd,
      trusted: context.isProjectTrusted(),
    };
    systemPromptOptions.sections.subagent_roles = describeRoles(place);
  });
}

/** Sends the follow-ups of runs, unless the host sends its own. */
function followUpsFor(pi: ExtensionAPI, service: Service): FollowUps {
  let loaded: Manager | undefined;
  const followUps = new FollowUps(pi, () => Promise.allSettled(loaded?.liveIds.map((id) => loaded?.wait(id)) ?? []));
  service.whenLoaded((manager) => {
    loaded = manager;
    manager.on(
      "settled",
      (status) => needsFollowUp(status) && !service.dependencies.notify && followUps.add(noticeOf(status)),
    );
  });
  pi.on("tool_execution_end", ({ toolName, result }) => {
    const shown: unknown = result?.details;
    const showsOutcome =
      ["subagents_inspect", "subagents_stop"].includes(toolName) && isPlainObject(shown) && shown.state !== "running";
    if (showsOutcome) followUps.withdraw(String(shown.id));
  });
  return followUps;
}
