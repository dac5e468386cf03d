// Decides which runs of a task an action is meant for, when the caller names an earlier one.

import { changeStateOf, inFiles } from "../../domain/changes/applied.ts";
import type { ChangeAction } from "../../domain/changes/apply.ts";
import { isGoing, type Lineage, latestOf, stillGoing, unfinishedFollowUp } from "../../domain/latest.ts";
import type { RunRecord } from "../../domain/record.ts";
import { shortId } from "../../domain/views.ts";
import { SubagentError } from "../../shared/errors.ts";
import type { MergeOptions } from "./context.ts";

interface Meant {
  /** Oldest first, and at least one. */
  runs: RunRecord[];
  warning?: string;
}

/** Throws if the caller must choose, or wait. */
export function runsMeantBy(lineage: Lineage, action: ChangeAction, options: MergeOptions): Meant {
  const [named, ...later] = lineage;
  // A repair goes with the run that it repairs, and belongs to an apply, whose lock the caller waits for.
  const successors = later.filter(({ repairs }) => !repairs);
  if (successors.length === 0) return { runs: [named] };
  if (action === "apply") return toApply(lineage, options);
  if (options.isBatch) return { runs: [named, ...successors] };
  if (action === "discard" || named.discarded) return { runs: [named] };
  return { runs: [successors.findLast((run) => inFiles(run).length > 0) ?? named] };
}

function toApply(lineage: Lineage, { isOnlyCompleted, branch, into }: MergeOptions): Meant {
  const [named] = lineage;
  const latest = latestOf(lineage);
  const { newest, result, changed } = latest;
  if (isGoing(newest) && !newest.repairs) throw stillGoing(named.id, newest.id);
  const warning = unfinishedFollowUp(latest);
  if (warning && newest.changes && !isOnlyCompleted) {
    const id = shortId(newest.id);
    const remedy = `To take its work: subagents apply ${id}. To take the work from before it: subagents discard ${id}, and apply again.`;
    throw new SubagentError(
      "AGENT_FAILED",
      `Run ${named.id} goes on as run ${newest.id}, which did not complete. ${remedy}`,
    );
  }
  // An earlier run that has been applied is not merged again, since the later ones may have rewritten its lines.
  const earlier = changed.slice(0, -1).filter((run) => branch || into || changeStateOf(run) !== "applied");
  return { runs: [...earlier, changed.at(-1) ?? result], warning };
}
