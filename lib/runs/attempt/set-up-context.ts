import { selectedTools } from "../../config/selectors.ts";
import type { Sdk } from "../../shared/pi/sdk.ts";
import { PiShell } from "../../system/processes/shell.ts";
import type { CommandContext } from "../../worktrees/create/set-up-command.ts";
import type { Run } from "../run.ts";

/** How the commands that prepare a run's worktree are run, at its start and before its verify command. */
export function setUpContextOf(run: Run, sdk: Sdk, signal: AbortSignal): CommandContext {
  const { settings, session } = run.plan;
  const hasUncheckedShell =
    selectedTools(session).includes("bash") && !run.services.permissions?.permissionState().extensions.length;
  return {
    runId: run.id,
    logFolder: run.folder,
    setup: settings.worktreeSetup ?? {},
    shell: () => new PiShell(sdk, session),
    sandbox: run.sandbox,
    isTrusted: session.trusted,
    mayRunCode: !!settings.verify || hasUncheckedShell,
    signal,
    warn: (text) => run.warn(text),
  };
}
