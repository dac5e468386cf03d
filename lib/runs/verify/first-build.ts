import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import type { CommandResult } from "../../../protocol/messages.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { RUN_MARKER } from "../../shared/process-id.ts";
import { acquire } from "../../shared/semaphore.ts";
import { endCommands } from "../../system/processes/commands.ts";
import { PiShell } from "../../system/processes/shell.ts";
import type { FirstBuild } from "../../worktrees/create/preparation.ts";
import { Redirects } from "../../worktrees/redirects.ts";
import { commandEnvironment } from "../attempt/job.ts";
import type { Run, RunDependencies } from "../run.ts";
import { cores, DEFAULT_VERIFY_TIMEOUT_MS } from "./verify-limits.ts";
import { verifyVariablesOf } from "./verify-variables.ts";

/** The verify command as a slot's first build. It pays off only in a batch, whose tasks start from the same files. */
export function firstBuildOf(run: Run, { store, installation: { sdk } }: RunDependencies): FirstBuild | undefined {
  const { plan, record, ending } = run;
  const { verify, verifyTimeoutMs = DEFAULT_VERIFY_TIMEOUT_MS } = plan.settings;
  const startsFromOwnFiles = !!plan.from?.work?.saved || !!record.ignoredFiles;
  if (!record.batch || !verify || startsFromOwnFiles) return undefined;
  const build = async (worktree: Worktree): Promise<boolean> => {
    // A marker of its own spares the processes that the install command started.
    const runId = randomUUID();
    const command = {
      command: new Redirects(worktree.redirects ?? []).text(verify),
      cwd: resolve(worktree.path, worktree.prefix),
      env: { ...commandEnvironment(sdk, worktree), ...(await verifyVariablesOf(plan, worktree)), [RUN_MARKER]: runId },
      timeoutMs: verifyTimeoutMs,
      sandbox: run.sandbox?.forUsersCommands(worktree),
    };
    const releaseCore = await acquire(cores, ending.signal);
    try {
      return ranToEnd(await new PiShell(sdk, plan.session).run(command, ending.signal));
    } finally {
      releaseCore?.();
      await endCommands({ runId, commands: [], since: store.owner.start });
    }
  };
  return { batch: record.batch, run: build };
}

/** A command that was cut off may have left half-written output. */
export function ranToEnd({ trouble }: CommandResult): boolean {
  return !trouble || trouble.startsWith("exited");
}
