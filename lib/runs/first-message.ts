import type { Failure } from "../../protocol/errors.ts";
import { clip } from "../input/issues.ts";
import type { Run } from "./run.ts";

const ERROR_LIMIT = 2000;

/** The user message that starts an attempt. */
export function firstMessage({ name, record, plan }: Run, previous: Failure | undefined): string {
  if (plan.origin.continues) {
    const moved = record.checkout ? `Your files are now in ${record.checkout.path}.\n\n` : "";
    return moved + plan.request.prompt;
  }
  const lines = [
    "Workflow: subagents",
    `Agent: ${name}`,
    "This task is yours alone. Whoever gave it to you reads only your final answer.",
  ];
  if (previous)
    lines.push(
      `Attempt: ${record.attempts}`,
      `Previous error: ${previous.code}: ${clip(previous.message, ERROR_LIMIT)}`,
    );
  return [...lines, "", "Task:", plan.request.prompt].join("\n");
}
