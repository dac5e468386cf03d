import type { Failure } from "../../protocol/errors.ts";
import { clip } from "../text/wording.ts";
import type { Run } from "./run.ts";

const ERROR_LIMIT = 2000;

/** The user message that starts an attempt. */
export function firstMessage({ name, record, plan }: Run, previous: Failure | undefined): string {
  const { checkout } = record;
  const place = checkout
    ? [`You work in ${checkout.path}, a copy of ${checkout.root}. A path in that one means the same path in your copy.`]
    : [];
  if (plan.origin.continues) return [...place, plan.request.prompt].join("\n\n");
  const lines = [
    "Workflow: subagents",
    `Agent: ${name}`,
    "This task is yours alone. Whoever gave it to you reads only your final answer.",
    ...place,
  ];
  if (previous)
    lines.push(
      `Attempt: ${record.attempts}`,
      `Previous error: ${previous.code}: ${clip(previous.message, ERROR_LIMIT)}`,
    );
  return [...lines, "", "Task:", plan.request.prompt].join("\n");
}
