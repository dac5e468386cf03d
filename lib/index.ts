// The public API. Whatever is exported here must keep working in every later release.
import type { SubagentDependencies, Subagents } from "./pi/api.ts";
import { Service } from "./pi/service.ts";

export type { BatchResult } from "./batch/task.ts";
export type {
  BatchOptions,
  BatchTask,
  SubagentContext,
  SubagentDependencies,
  SubagentManager,
  SubagentRunRequest,
  Subagents,
} from "./pi/api.ts";
export { extension as default } from "./pi/register.ts";
export { createSubagentTools } from "./pi/tools.ts";
export type { RunStatus, RunSummary } from "./shapes/record.ts";
export type { RunAnswer, RunDetail } from "./shapes/views.ts";
export { registerSubagentAction, type SubagentAction } from "./ui/custom-actions.ts";

/** Nothing is loaded, opened or started until the manager is first used. */
export function createSubagentManager(dependencies: SubagentDependencies = {}): Subagents {
  return new Service(dependencies);
}
