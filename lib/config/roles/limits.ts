// A role's limits only ever tighten those of the settings and the call.

import type { RunRequest } from "../../domain/request.ts";
import type { Settings } from "../settings.ts";
import type { Role } from "./file.ts";

/** Applies the role to a request. The result is stored, so a retry or continuation has the same worktree and limit. */
export function requestUnder(role: Role, original: RunRequest, isDetached: boolean, warnings: string[]): RunRequest {
  const request = { ...original };
  if (role.worktree) request.worktree ??= original.role;
  if (role.worktree === false && original.worktree)
    warnings.push(`${role.path} turns "isolation" off, but the call asks for a worktree, and gets one.`);
  if (role.timeoutMs) {
    request.timeoutMs = Math.min(role.timeoutMs, original.timeoutMs ?? Infinity);
    if (original.timeoutMs && original.timeoutMs > role.timeoutMs)
      warnings.push(`${role.path} limits "timeoutMs" to ${role.timeoutMs}, and a call cannot raise it.`);
  }
  if (role.outputSchema) request.outputSchema ??= role.outputSchema;
  if (role.mode && !isDetached) request.mode ??= role.mode;
  return request;
}

export function limitSettings(settings: Settings, { maxTurns, maxDepth, fallbackModels }: Role): void {
  const { budget } = settings;
  if (maxTurns) settings.budget = { ...budget, maxTurns: Math.min(maxTurns, budget?.maxTurns ?? Infinity) };
  if (maxDepth) settings.maxDepth = Math.min(maxDepth, settings.maxDepth);
  if (fallbackModels) settings.fallbackModels = fallbackModels;
}

/** The text appended to the base prompt. It states any turn limit, since other tools let an agent wrap up first. */
export function appendedBy(
  { body, replacesPrompt, instructions, maxTurns }: Role,
  { budget }: Settings,
): string | undefined {
  const limit = maxTurns && `You have at most ${budget?.maxTurns} turns. Give your final answer by the last of them.`;
  return [!replacesPrompt && body, ...instructions, limit].filter(Boolean).join("\n\n") || undefined;
}
