import { failureOf, ignore, messageOf } from "../../protocol/errors.ts";
import type { Sdk } from "../../protocol/pi.ts";
import type { Pool } from "../pool/pool.ts";
import type { Archive } from "../store/archive.ts";
import { cleanUp, trailOf } from "./clean-up.ts";
import { execute } from "./execute.ts";
import type { Run } from "./run.ts";
import { settled } from "./states.ts";
import { detailOf, type RunDetail } from "./views.ts";

/** Changes that come close together share a commit, and those just before the outcome need none. */
const CHECKPOINT_DELAY_MS = 100;

/** Takes a committed run to its stored outcome. It never rejects: trouble with the disk becomes a warning on the run. */
export async function supervise(run: Run, pool: Pool, archive: Archive, sdk: Sdk): Promise<RunDetail> {
  let checkpoint: NodeJS.Timeout | undefined;
  run.on("checkpoint", () => {
    if (checkpoint) return;
    checkpoint = setTimeout(() => {
      checkpoint = undefined;
      if (!run.ending.isDecided) archive.save({ record: run.record }).catch(ignore);
    }, CHECKPOINT_DELAY_MS).unref();
  });
  const executed = execute(run, pool, archive, sdk).catch((error) =>
    run.ending.offer({ state: "failed", error: failureOf(error, "INTERNAL_ERROR") }),
  );
  const ending = await run.ending.decided;
  const value = ending.state === "completed" ? ending.value : undefined;

  // The outcome commits first, with its owner. If Pi dies during the clean-up, the next manager finishes only that.
  const first = settled(run.record, ending);
  const [isValueStored] = await Promise.all([
    archive.save({ record: first, value }).then(() => true, ignore),
    executed,
  ]);
  const record = await cleanUp(
    { ...settled(run.record, ending), finishedAt: first.finishedAt },
    {
      // Each attempt ends its own commands. A worktree's set-up may have started some without one.
      trail: run.plan.repository && trailOf(run.record),
      folder: archive.folders.path(run.id),
      commit: (step) => archive.saveEverywhere({ record: step, value }),
    },
  );
  try {
    await archive.close({ record, value }, isValueStored ?? false);
  } catch (error) {
    record.warnings = [...(record.warnings ?? []), `The outcome was not fully saved. ${messageOf(error)}`];
  }
  return detailOf(record, value);
}
