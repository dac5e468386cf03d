import { withWarning } from "../../domain/record.ts";
import { settled } from "../../domain/states.ts";
import { detailOf, type RunDetail } from "../../domain/views.ts";
import { endings } from "../../shared/endings.ts";
import { messageOf } from "../../shared/errors.ts";
import { maskAll } from "../../shared/text/secrets.ts";
import { cleanUp, commandsOf } from "../../store/recovery/clean-up.ts";
import type { Run, RunDependencies } from "../run.ts";
import { AttemptLoop } from "./attempt-loop.ts";

/** Checkpoints are delayed so that close changes share one commit, and changes just before the outcome need none. */
const CHECKPOINT_DELAY_MS = 100;

/** Executes a stored run, stores its outcome and cleans up. Never rejects: a disk error becomes a warning. */
export async function supervise(run: Run, dependencies: RunDependencies): Promise<RunDetail> {
  const { store } = dependencies;
  saveCheckpoints(run, store);
  const executed = new AttemptLoop(run, dependencies)
    .run()
    .catch((error) => run.ending.offer(endings.threw(error, "INTERNAL_ERROR")));
  const ending = maskAll(await run.ending.decided);
  run.services.limiter?.end(ending);
  const value = ending.state === "completed" ? ending.value : undefined;

  // Store the outcome first, still with its owner. If Pi dies during clean-up, the next manager only has to clean up.
  const first = settled(run.record, ending);
  const [isValueStored] = await Promise.all([
    // If this fails, `saveFinal` tries again, and its failure is reported.
    store.save({ record: first, value }).then(
      () => true,
      () => false,
    ),
    executed,
    // Child runs may be using this run's worktree, and their usage counts towards this run's.
    ...run.childRuns,
  ]);
  const record = await cleanUp(
    { ...settled(run.record, ending), finishedAt: first.finishedAt },
    {
      // Each attempt ends its own commands, but a worktree's set-up starts commands outside any attempt.
      runCommands: run.plan.repository && commandsOf(run.record),
      folder: run.folder,
      pool: dependencies.worktrees,
      storeRecord: (step) => store.saveEverywhere({ record: step, value }),
    },
  );
  try {
    await store.saveFinal({ record, value }, isValueStored);
  } catch (error) {
    return detailOf(withWarning(record, `The outcome was not fully saved. ${messageOf(error)}`), value);
  }
  return detailOf(record, value);
}

function saveCheckpoints(run: Run, store: RunDependencies["store"]): void {
  let isScheduled = false;
  const save = (): void => {
    isScheduled = false;
    // Once the ending is decided, the outcome may be in the store, and this running record must not overwrite it.
    if (run.ending.isDecided) return;
    store.save({ record: run.record }).catch((error) => run.warnOfFailedSave(error));
  };
  run.on("checkpoint", () => {
    if (isScheduled) return;
    isScheduled = true;
    setTimeout(save, CHECKPOINT_DELAY_MS).unref();
  });
}
