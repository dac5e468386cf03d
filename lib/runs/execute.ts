import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Failure, failureOf, ignore, messageOf } from "../../protocol/errors.ts";
import type { Job } from "../../protocol/job.ts";
import type { Sdk } from "../../protocol/pi.ts";
import type { Lease, Pool } from "../pool/pool.ts";
import type { Archive } from "../store/archive.ts";
import type { RunFolders } from "../store/folders.ts";
import { environmentIn } from "../worktrees/environment.ts";
import { Attempt } from "./attempt.ts";
import { firstMessage } from "./first-message.ts";
import { backoffMs, mayPass } from "./retry-policy.ts";
import type { Run } from "./run.ts";
import { type Ending, failed } from "./states.ts";

interface Setting {
  pool: Pool;
  sdk: Sdk;
  folders: RunFolders;
  /** Resolves when the run's directory is ready. */
  prepared: Promise<void>;
  runsPerWorker: number;
  previous?: Failure;
}

/**
 * Makes attempts until the run's ending is decided, and resolves when the last one has given its worker back.
 * The ending is offered as soon as it is known, so that it can be stored while that worker is still closing.
 */
export async function execute(run: Run, pool: Pool, archive: Archive, sdk: Sdk): Promise<void> {
  const { plan, ending } = run;
  const { batch } = plan.origin;
  // The worktree is made while the worker boots. Its failure ends the run, which never goes ahead unisolated.
  const prepared = Promise.resolve(plan.repository && import("../worktrees/prepare.ts"))
    .then((worktrees) => worktrees?.prepareWorktree(run, archive))
    .catch((error) => ending.offer(failed("WORKTREE_FAILED", messageOf(error))));
  const setting: Setting = { pool, sdk, folders: archive.folders, prepared, runsPerWorker: batch?.runsPerWorker ?? 1 };
  let isAlone = false;

  try {
    for (let failures = 0; ; run.record.attempts++) {
      const { result, mayRetry, attempt } = await makeAttempt(run, setting);
      const isLast = !mayRetry || failures >= (plan.request.retries ?? 0);
      // In a shared worker, a crash or a timeout may be a neighbour's doing. That is known once the attempt has closed.
      const maySuffer =
        setting.runsPerWorker > 1 &&
        result.state === "failed" &&
        ["WORKER_CRASHED", "AGENT_TIMEOUT"].includes(result.error.code);
      if (isLast && !maySuffer) ending.offer(result);
      const hasSuffered = (await attempt?.close()) && maySuffer;
      if (isLast && !hasSuffered) ending.offer(result);
      if (result.state !== "failed" || ending.isDecided) return;

      run.failRunningTools();
      run.emit("checkpoint");
      setting.previous = result.error;
      if (hasSuffered) {
        setting.runsPerWorker = 1;
        isAlone = (await batch?.alone.enter(ending.signal)) ?? false;
      } else await sleep(backoffMs(++failures), undefined, { signal: ending.signal }).catch(ignore);
      if (ending.isDecided) return;
    }
  } finally {
    if (isAlone) batch?.alone.leave();
    await prepared;
  }
}

/** Resolves as soon as the attempt has a result. It has no `attempt` to close if it never reached a worker. */
async function makeAttempt(
  run: Run,
  setting: Setting,
): Promise<{ result: Ending; mayRetry: boolean; attempt?: Attempt }> {
  const { plan, record, ending } = run;
  let lease: Lease | undefined;
  try {
    if (setting.previous) record.transcriptPath = await setting.folders.startTranscript(record, plan.transcript);
    lease = await setting.pool.acquire({ ...plan.settings, runsPerWorker: setting.runsPerWorker }, ending.signal);
    await setting.prepared;
    if (!lease || ending.isDecided) {
      await lease?.release(true);
      return { result: await ending.decided, mayRetry: false };
    }
    const attempt = new Attempt(run, lease, jobOf(run, setting), setting.sdk);
    const result = await attempt.ending.decided;
    return {
      result,
      attempt,
      mayRetry: result.state === "failed" && mayPass(result.error, attempt.relay.lastResponse?.status),
    };
  } catch (thrown) {
    await lease?.release(false);
    const error = failureOf(thrown, "INTERNAL_ERROR");
    return { result: { state: "failed", error }, mayRetry: mayPass(error, undefined) };
  }
}

function jobOf(run: Run, { folders, previous, runsPerWorker }: Setting): Job {
  const { plan, record } = run;
  return {
    runId: run.id,
    session: plan.session,
    sessionName: `subagents:${run.name}:attempt-${record.attempts}`,
    cwd: record.checkout ? resolve(record.checkout.path, record.checkout.prefix) : plan.session.projectDir,
    worktree: record.checkout && { path: record.checkout.path, parent: record.checkout.root },
    env: record.checkout ? environmentIn(record.checkout) : { ...process.env },
    catalog: plan.parent.models.getAvailable(),
    message: firstMessage(run, previous),
    steering: run.steering.accepted,
    transcriptPath: record.transcriptPath as string,
    logPath: folders.path(run.id, "output.log"),
    isShared: runsPerWorker > 1,
    graceMs: plan.settings.stopGraceMs,
  };
}
