import { withWarning } from "../domain/record.ts";
import { settled } from "../domain/states.ts";
import { detailOf, type RunDetail } from "../domain/views.ts";
import { endings } from "../shared/endings.ts";
import { ignore, messageOf } from "../shared/errors.ts";
import { cleanUp, commandsOf } from "../store/clean-up.ts";
import { AttemptLoop } from "./attempt-loop.ts";
import type { RunDependencies } from "./dependencies.ts";
import type { Run } from "./run.ts";

/** Changes that come close together share a commit, and those just before the outcome need none. */
const CHECKPOINT_DELAY_MS = 100;

/** Takes a committed run to its stored outcome. It never rejects: trouble with the disk becomes a warning on the run. */
export async function supervise(run: Run, dependencies: RunDependencies): Promise<RunDetail> {
  const { store } = dependencies;
  let checkpoint: NodeJS.Timeout | undefined;
  run.on("checkpoint", () => {
    if (checkpoint) return;
    checkpoint = setTimeout(() => {
      checkpoint = undefined;
      if (!run.ending.isDecided) store.save({ record: run.record }).catch(ignore);
    }, CHECKPOINT_DELAY_MS).unref();
  });
  const executed = new AttemptLoop(run, dependencies)
    .run()
    .catch((error) => run.ending.offer(endings.threw(error, "INTERNAL_ERROR")));
  const ending = await run.ending.decided;
  run.services.limiter?.end(ending);
  const value = ending.state === "completed" ? ending.value : undefined;

  // The outcome commits first, with its owner. If Pi dies during the clean-up, the next manager finishes only that.
  const first = settled(run.record, ending);
  const [isValueStored] = await Promise.all([
    store.save({ record: first, value }).then(() => true, ignore),
    executed,
    // They may be working in its worktree, and what they spend is its own.
    ...run.childRuns,
  ]);
  const record = await cleanUp(
    { ...settled(run.record, ending), finishedAt: first.finishedAt },
    {
      // Each attempt ends its own commands. A worktree's set-up may have started some without one.
      runCommands: run.plan.repository && commandsOf(run.record),
      folder: run.folder,
      worktrees: dependencies.worktrees,
      commit: (step) => store.saveEverywhere({ record: step, value }),
    },
  );
  const trouble = await store.saveFinal({ record, value }, isValueStored ?? false).then(ignore, messageOf);
  return detailOf(withWarning(record, trouble && `The outcome was not fully saved. ${trouble}`), value);
}
