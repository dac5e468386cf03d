import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Failure, failureOf, ignore, messageOf } from "../../protocol/errors.ts";
import type { Job } from "../../protocol/job.ts";
import type { Lease, Pool } from "../pool/pool.ts";
import type { Archive } from "../store/archive.ts";
import type { RunFolders } from "../store/folders.ts";
import { withoutGitRedirects } from "../worktrees/environment.ts";
import type { Checkout } from "../worktrees/record.ts";
import { Attempt } from "./attempt.ts";
import { firstMessage } from "./first-message.ts";
import { backoffMs, mayPass } from "./retry-policy.ts";
import type { Run } from "./run.ts";
import { type Ending, failed } from "./states.ts";

/**
 * Makes attempts until the run's ending is decided, and resolves when the last one has given its worker back.
 * The ending is offered as soon as it is known, so that it can be stored while that worker is still closing.
 */
export async function execute(run: Run, pool: Pool, archive: Archive): Promise<void> {
  // The worktree is made while the worker boots. Its failure ends the run, which never goes ahead unisolated.
  const prepared = prepareWorktree(run, archive).catch((error) =>
    run.ending.offer(failed("WORKTREE_FAILED", messageOf(error))),
  );
  await makeAttempts(run, pool, archive.folders, prepared).finally(() => prepared);
}

async function prepareWorktree({ plan, record, ending }: Run, archive: Archive): Promise<void> {
  const { repository, request, settings, origin } = plan;
  if (!repository || !request.worktree) return;
  const { createWorktree, nameCheckout } = await import("../worktrees/create.ts");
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

async function makeAttempts(run: Run, pool: Pool, folders: RunFolders, prepared: Promise<void>): Promise<void> {
  const { plan, record, ending } = run;
  let previous: Failure | undefined;

  for (let failures = 0; !ending.isDecided; record.attempts++) {
    let attempt: Attempt | undefined;
    let lease: Lease | undefined;
    let result: Ending;
    try {
      if (previous) record.transcriptPath = await folders.startTranscript(record, plan.transcript);
      lease = await pool.acquire({ ...plan.settings, runsPerWorker: plan.runsPerWorker }, ending.signal);
      await prepared;
      if (!lease || ending.isDecided) return await lease?.release(true);
      attempt = new Attempt(run, lease, jobOf(run, folders, previous));
      result = await attempt.ending.decided;
    } catch (error) {
      await lease?.release(false);
      result = { state: "failed", error: failureOf(error, "INTERNAL_ERROR") };
    }

    const mayRetry = result.state === "failed" && mayPass(result.error, attempt?.relay.lastStatus);
    if (!mayRetry || ++failures > (plan.request.retries ?? 0)) ending.offer(result);
    await attempt?.close();
    if (result.state !== "failed" || ending.isDecided) return;

    previous = result.error;
    run.failRunningTools();
    run.emit("checkpoint");
    await sleep(backoffMs(failures), undefined, { signal: ending.signal }).catch(ignore);
    if (ending.isDecided) return;
  }
}

function jobOf(run: Run, folders: RunFolders, previous: Failure | undefined): Job {
  const { plan, record } = run;
  return {
    runId: run.id,
    session: plan.session,
    sessionName: `subagents:${run.name}:attempt-${record.attempts}`,
    cwd: record.checkout ? resolve(record.checkout.path, record.checkout.prefix) : plan.session.projectDir,
    env: record.checkout ? withoutGitRedirects(process.env) : { ...process.env },
    catalog: plan.parent.models.getAvailable(),
    message: firstMessage(run, previous),
    steering: run.steering.accepted,
    transcriptPath: record.transcriptPath as string,
    logPath: folders.path(run.id, "output.log"),
    graceMs: plan.settings.stopGraceMs,
  };
}
