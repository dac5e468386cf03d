import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Ending, endings } from "../../protocol/endings.ts";
import { type Failure, ignore } from "../../protocol/errors.ts";
import type { Job } from "../../protocol/job.ts";
import type { Turnstile } from "../../protocol/turnstile.ts";
import type { Archive } from "../archive/archive.ts";
import type { Installation } from "../launch/installation.ts";
import type { Lease, Pool } from "../pool/pool.ts";
import { environmentIn } from "../worktrees/environment.ts";
import { Attempt } from "./attempt.ts";
import { firstMessage } from "./first-message.ts";
import { backoffMs, mayPass } from "./retry-policy.ts";
import type { Run } from "./run.ts";

/** What a manager lends each of its runs. */
export interface Means {
  pool: Pool;
  archive: Archive;
  installation: Installation;
  /** Bounds the runs that have a worker to themselves after a shared one crashed. */
  alone: Turnstile;
}

interface Setting extends Means {
  /** Resolves when the run's directory is ready. */
  prepared: Promise<void>;
  runsPerWorker: number;
  previous?: Failure;
}

/**
 * Makes attempts until the run's ending is decided, and resolves when the last one has given its worker back.
 * The ending is offered as soon as it is known, so that it can be stored while that worker is still closing.
 */
export async function makeAttempts(run: Run, means: Means): Promise<void> {
  const { plan, ending } = run;
  // The worktree is made while the worker boots. Its failure ends the run, which never goes ahead unisolated.
  const prepared = Promise.resolve(plan.repository && import("./prepare-worktree.ts"))
    .then((worktrees) => worktrees?.prepareWorktree(run, means.archive))
    .catch((error) => ending.offer(endings.noWorktree(error)));
  const setting: Setting = { ...means, prepared, runsPerWorker: plan.origin.batch?.runsPerWorker ?? 1 };
  let isAlone = false;

  try {
    for (let failures = 0; ; run.startAttempt()) {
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

      run.endAttempt();
      setting.previous = result.error;
      if (hasSuffered) {
        setting.runsPerWorker = 1;
        isAlone = await means.alone.enter(ending.signal);
      } else await sleep(backoffMs(++failures), undefined, { signal: ending.signal }).catch(ignore);
      if (ending.isDecided) return;
    }
  } finally {
    if (isAlone) means.alone.leave();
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
    if (setting.previous) await setting.archive.folders.startTranscript(record, plan.transcript);
    lease = await setting.pool.acquire({ ...plan.settings, runsPerWorker: setting.runsPerWorker }, ending.signal);
    await setting.prepared;
    if (!lease || ending.isDecided) {
      await lease?.release(true);
      return { result: await ending.decided, mayRetry: false };
    }
    const attempt = new Attempt(run, lease, jobOf(run, setting), setting.installation);
    const result = await attempt.ending.decided;
    return {
      result,
      attempt,
      mayRetry: result.state === "failed" && mayPass(result),
    };
  } catch (thrown) {
    await lease?.release(false);
    const result = endings.threw(thrown, "INTERNAL_ERROR");
    return { result, mayRetry: mayPass(result) };
  }
}

function jobOf(run: Run, { previous, runsPerWorker }: Setting): Job {
  const { plan, record } = run;
  return {
    runId: run.id,
    session: plan.session,
    sessionName: `subagents:${run.name}:attempt-${record.attempts}`,
    cwd: record.checkout ? resolve(record.checkout.path, record.checkout.prefix) : plan.session.projectDir,
    worktree: record.checkout && { path: record.checkout.path, parent: record.checkout.root },
    env: record.checkout ? environmentIn(record.checkout) : { ...process.env },
    catalog: run.services.models.getAvailable(),
    message: firstMessage(run, previous),
    steering: run.steers,
    transcriptPath: record.transcriptPath as string,
    logPath: join(run.folder, "output.log"),
    isShared: runsPerWorker > 1,
    graceMs: plan.settings.stopGraceMs,
  };
}
