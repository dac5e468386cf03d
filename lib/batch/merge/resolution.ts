// A *resolution* is what an action did with a run's changes, or why it did nothing.

import type { ErrorCode } from "../../../protocol/outcome.ts";
import type { ChangeAction, ChangeOutcome } from "../../domain/changes/apply.ts";
import type { RunRecord } from "../../domain/record.ts";
import { failureOf, SubagentError } from "../../shared/errors.ts";
import type { RunStore } from "../../store/run-store.ts";

export interface Resolution extends Omit<ChangeOutcome, "id"> {
  /** Present if it was refused. */
  code?: ErrorCode;
  isRepairable?: boolean;
  /** With "already": the target had the changes, and only now is that recorded. */
  isFound?: boolean;
}

/** By run ID. */
export type Resolutions = Map<string, Resolution>;

/** A resolution with its run. `record` is from before the action, and is absent if the run could not be read. */
export type Resolved = Resolution & { id: string; record?: RunRecord };

export function refused(error: unknown): Resolution {
  const { code, message } = failureOf(error, "WORKTREE_FAILED");
  return { outcome: "refused", reason: message, code };
}

export function sameForAll(runs: RunRecord[], resolution: Resolution): Resolutions {
  return new Map(runs.map(({ id }) => [id, resolution]));
}

export function addWarning(resolutions: Resolutions, id: string, warning: string): void {
  const resolution = resolutions.get(id);
  if (resolution) resolutions.set(id, { ...resolution, warnings: [...(resolution.warnings ?? []), warning] });
}

export function isDone(outcome: Resolution["outcome"]): boolean {
  return outcome === "applied" || outcome === "discarded" || outcome === "undone";
}

/** For a single run that the user named, having nothing to do is a refusal too. */
export function throwUnlessDone(resolved: Resolved, action: ChangeAction): void {
  const { outcome, reason, isFound, code = "WORKTREE_FAILED" } = resolved;
  if (isDone(outcome) || isFound) return;
  throw new SubagentError(code, reason ?? nothingToDo(resolved, action));
}

function nothingToDo({ id, outcome, record }: Resolved, action: ChangeAction): string {
  if (action === "undo") return `Run ${id} has nothing to undo.`;
  if (action === "apply" && outcome === "already")
    return `The changes of run ${id} have been applied already. They are still in ${record?.changes?.patch}.`;
  return `Run ${id} has no saved changes.`;
}

/** The run whose conversation is told of the action. A later run may have been started from a shell, outside it. */
export async function runToReport(store: RunStore, { id, latest, record }: Resolved): Promise<RunRecord | undefined> {
  return record && latest ? (await store.find(id)).record : record;
}

/** The part that is public. */
export function outcomeOf({ record, code, isRepairable, isFound, ...outcome }: Resolved): ChangeOutcome {
  return outcome;
}
