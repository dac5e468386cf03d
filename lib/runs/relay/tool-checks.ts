import type { PermissionDecision, ProposedCall } from "../../../protocol/messages.ts";
import type { Ask } from "../../domain/permissions.ts";
import { unlessAborted } from "../../shared/async.ts";
import type { Run } from "../run.ts";
import { askUser } from "./questions.ts";

/** Checks a tool call against the worktree's rules and the parent's permission checks, which child runs inherit. */
export async function checkToolCall(run: Run, call: ProposedCall, signal: AbortSignal): Promise<PermissionDecision> {
  const { permissions } = run.services;
  const reason = await refusalInWorktree(run, call);
  if (reason) return { block: { reason } };
  if (!permissions) return {};
  const { hasUI, parentTools } = run.plan.session;
  const wasActive = parentTools.active.includes(call.toolName);
  const ask: Ask = (question, withdrawn) => askUser(run, question, AbortSignal.any([signal, withdrawn]));
  const checking = permissions.checkToolCall({ ...call, runId: run.id, cwd: run.cwd, hasUI, wasActive }, ask, signal);
  const decision = (await unlessAborted(signal, checking)) ?? { block: { reason: "The call was aborted." } };
  for (const warning of decision.warnings ?? []) run.warn(warning);
  return decision;
}

async function refusalInWorktree({ worktree, cwd }: Run, { input }: ProposedCall): Promise<string | undefined> {
  if (!worktree) return undefined;
  const command: unknown = JSON.parse(input)?.command;
  if (typeof command !== "string") return undefined;
  const { refusalOf } = await import("../../worktrees/guards/confine.ts");
  return refusalOf(command, worktree, cwd);
}
