import { refusalOf } from "../../domain/changes/applied.ts";
import type { RunRecord } from "../../domain/record.ts";
import { clip } from "../../shared/text/wording.ts";
import type { Amendment } from "../../store/database/database.ts";
import type { RunStore } from "../../store/run-store.ts";
import type { Resolution, Resolutions } from "./resolution.ts";

const REASON_LIMIT = 2000;

/** Stores why an apply left each run out, for the report, and forgets that for the runs which it no longer refuses. */
export async function recordRefusals(runs: RunRecord[], resolutions: Resolutions, store: RunStore): Promise<void> {
  const amendments = runs.flatMap((run): Amendment[] => {
    const resolution = resolutions.get(run.id);
    const saved = run.checkout?.saved;
    if (!resolution || !saved || isOnlyFlagged(resolution)) return [];
    if (resolution.outcome !== "refused")
      return run.refusal ? [{ id: run.id, change: () => ({ refusal: undefined }) }] : [];
    const reason = clip(resolution.reason ?? "", REASON_LIMIT);
    return reason === refusalOf(run) ? [] : [{ id: run.id, change: () => ({ refusal: { saved, reason } }) }];
  });
  await store.amendAll(amendments);
}

/** Such a run was held back before anything was merged, which says nothing about whether it would be. */
function isOnlyFlagged({ outcome, flags, conflicts, output }: Resolution): boolean {
  return outcome === "refused" && !!flags && !conflicts && output === undefined;
}
