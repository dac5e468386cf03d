// `/subagents roles` and `/subagents run`, neither of which takes a turn of the parent's model.

import type { ExtensionCommandContext, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type ListedRole, listRoles, rolesText } from "../../config/roles/list.ts";
import { nameOf, type RunAnswer, type RunDetail, shortId } from "../../domain/views.ts";
import { trustOf } from "../../pi/trust.ts";
import { ignore } from "../../shared/errors.ts";
import { plain } from "../../shared/text/plain.ts";
import { clip } from "../../shared/text/wording.ts";
import { recordUserAction } from "../../store/user-actions.ts";
import { TEXT_LIMIT, valueText } from "../ui/format.ts";
import type { Outbox } from "./follow-ups/outbox.ts";
import type { SubagentsApi } from "./library/subagents-api.ts";
import { tell } from "./open-command.ts";

export async function rolesAt(context: ExtensionContext, subagents: SubagentsApi): Promise<ListedRole[]> {
  const { sdk, agentDir } = await subagents.directories();
  return listRoles({ agentDir, ...trustOf(context, sdk, agentDir) });
}

export async function showRoles(context: ExtensionCommandContext, subagents: SubagentsApi): Promise<void> {
  await tell(context, plain(rolesText(await rolesAt(context, subagents))));
}

/** `args` is a role and then its task. Without a UI this awaits the run, or Pi would exit. */
export async function runRole(
  args: string,
  context: ExtensionCommandContext,
  subagents: SubagentsApi,
  outbox: Outbox,
): Promise<void> {
  const [, role, prompt] = /^(\S+)\s+(.+)$/s.exec(args) ?? [];
  if (!role || !prompt)
    return tell(context, "Usage: /subagents run ROLE TASK. /subagents roles lists the roles.", "warning");
  const mode = context.hasUI ? "background" : "foreground";
  const answer = await subagents.run({ role, prompt, mode }, { extensionContext: context });
  if (!context.hasUI) return tell(context, plain(outcomeOf(answer)), answer.state === "completed" ? "info" : "error");

  outbox.keepQuiet(answer.id);
  const manager = await subagents.manager();
  const run = await manager.inspect(answer.id);
  recordUserAction(manager, run, `started the ${role}`, { to: run.id, message: prompt });
  await tell(context, plain(`Started ${role} as ${shortId(run.id)}. /subagents shows it.`));
  // No turn of the model's will pass the answer on. If the conversation closes first, the store still has it.
  showAnswer(role, manager.wait(run.id), context).catch(ignore);
}

async function showAnswer(role: string, ending: Promise<RunDetail>, context: ExtensionCommandContext): Promise<void> {
  const run = await ending;
  if (run.state !== "completed") return;
  await tell(context, plain(`${role} on "${nameOf(run)}":\n${clip(outcomeOf(run), TEXT_LIMIT)}`));
}

function outcomeOf({ state, value, error }: RunAnswer): string {
  return state === "completed" ? valueText(value) : (error?.message ?? "The run was stopped.");
}
