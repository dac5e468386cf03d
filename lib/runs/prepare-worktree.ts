import type { Archive } from "../archive/archive.ts";
import type { Checkout } from "../shapes/checkout.ts";
import { unappliedWork } from "../shapes/record.ts";
import { createWorktree, nameCheckout } from "../worktrees/create.ts";
import type { Run } from "./run.ts";

/** Gives the run its worktree, and stores each step first so that any manager can undo it. */
export async function prepareWorktree(run: Run, archive: Archive): Promise<void> {
  const { plan, record, ending } = run;
  const { repository, request, settings, origin } = plan;
  // A run that is taken up again may still have its worktree, if that could not be saved.
  if (!repository || !request.worktree || record.checkout?.phase === "ready") return;
  const storageDir = archive.folders.root;
  const step = async (checkout: Checkout): Promise<void> => {
    // Once the outcome may be stored, a running record must not be written over it.
    ending.signal.throwIfAborted();
    run.setCheckout(checkout);
    await archive.saveEverywhere({ record });
  };
  const own = unappliedWork(record);
  // With its own earlier work, so that a failure from here on leaves that as it was.
  const named = { ...own, ...nameCheckout(request.worktree, record.id, repository, storageDir) };
  await step(named);
  const ready = await createWorktree(named, {
    runId: record.id,
    storageDir,
    setup: settings.worktreeSetup,
    resume: own ?? origin.continues?.resume,
    signal: ending.signal,
  });
  await step(ready);
}
