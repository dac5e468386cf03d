// The public API. Whatever is exported here must keep working in every later release.
import type { SubagentDependencies, Subagents } from "./frontends/extension/library/api-types.ts";
import { SubagentsApi } from "./frontends/extension/library/subagents-api.ts";

export type { BatchResult } from "./batch/task.ts";
export type { ApplyOptions, ChangeOutcome } from "./domain/changes/apply.ts";
export type { Flag } from "./domain/changes/flags.ts";
export type { RunStatus, RunSummary } from "./domain/record.ts";
export type { RunAnswer, RunDetail } from "./domain/views.ts";
export type {
  BatchOptions,
  BatchTask,
  RunOptions,
  SubagentContext,
  SubagentDependencies,
  SubagentManager,
  SubagentRunRequest,
  Subagents,
} from "./frontends/extension/library/api-types.ts";
export { extension as default } from "./frontends/extension/register.ts";
export { createSubagentTools } from "./frontends/extension/tools.ts";
export { registerSubagentAction, type SubagentAction } from "./frontends/ui/custom-actions.ts";

/** Nothing is loaded, opened or started until the manager is first used. */
export function createSubagentManager(dependencies: SubagentDependencies = {}): Subagents {
  return new SubagentsApi(dependencies);
}
