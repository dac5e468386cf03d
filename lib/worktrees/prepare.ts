import type { Run } from "../runs/run.ts";
import type { Archive } from "../store/archive.ts";
import { createWorktree, nameCheckout } from "./create.ts";
import type { Checkout } from "./record.ts";

/** Gives the run its worktree, and stores each step first so that any manager can undo it. */
export async function prepareWorktree({ plan, record, ending }: Run, archive: Archive): Promise<void> {
  const { repository, request, settings, origin } = plan;
  if (!repository || !request.worktree) return;
  const storageDir = archive.folders.root;
  const step = async (checkout: Checkout): Promise<void> => {
    // Once the outcome may be stored, a running record must not be written over it.
    ending.signal.throwIfAborted();
    record.checkout = checkout;
    await archive.saveEverywhere({ record });
  };
  const named = nameCheckout(request.worktree, record.id, repository, storageDir);
  await step(named);
  const ready = await createWorktree(named, {
    runId: record.id,
    storageDir,
    setup: settings.worktreeSetup,
    resume: origin.continues?.resume,
    signal: ending.signal,
  });
  record.worktree = { path: ready.path, branch: ready.branch };
  await step(ready);
}
