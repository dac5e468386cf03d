import { type CommandContext, nextFor } from "./next-command.ts";
import { generalReasonOf } from "./reason.ts";
import type { FailureGroup, TaskFacts } from "./types.ts";

export function groupFailures(failed: TaskFacts[], context: CommandContext): FailureGroup[] {
  const groups = Map.groupBy(failed, (task) => JSON.stringify([task.error?.code, task.cause, generalReasonOf(task)]));
  return [...groups.values()]
    .map((group) => {
      const { key, id, error, reason = "It was stopped." } = group[0] as TaskFacts;
      return {
        code: error?.code ?? "STOPPED",
        reason,
        keys: group.map((task) => task.key),
        example: { key, id, message: error?.message ?? reason },
        next: nextFor(group, context),
      };
    })
    .sort((a, b) => b.keys.length - a.keys.length);
}
