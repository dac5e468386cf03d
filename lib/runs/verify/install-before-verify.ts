import { posix } from "node:path";
import type { CommandResult } from "../../../protocol/messages.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { MODES, sharedGit } from "../../git/git.ts";
import { checkOutFiles, currentFiles } from "../../git/snapshot.ts";
import { after } from "../../shared/async.ts";
import { Ended, endings } from "../../shared/endings.ts";
import { messageOf } from "../../shared/errors.ts";
import type { Sdk } from "../../shared/pi/sdk.ts";
import { CommandFailed } from "../../worktrees/create/set-up-command.ts";
import { ECOSYSTEMS } from "../../worktrees/packages/ecosystems.ts";
import { pendingInstall } from "../../worktrees/packages/follow.ts";
import { setUpContextOf } from "../attempt/set-up-context.ts";
import type { Run } from "../run.ts";

const LOCKFILES = new Set(ECOSYSTEMS.flatMap(({ lockfiles }) => lockfiles));

export interface Installed {
  /** Stands for the verify command's result, so that the model can correct its manifest. */
  failure?: CommandResult;
  /** Writes back the lockfiles that the install updated. Call it once the verify command's writes have been undone. */
  keepLockfiles?(): Promise<void>;
}

/** Installs the dependencies that a run has changed, so that its verify command does not pass on the old ones. */
export async function installBeforeVerify(
  run: Run,
  worktree: Worktree,
  { sdk, timeoutMs, ending }: { sdk: Sdk; timeoutMs: number; ending: AbortSignal },
): Promise<Installed> {
  const timeout = new AbortController();
  const cancelTimer = after(timeoutMs, () => timeout.abort());
  try {
    const context = setUpContextOf(run, sdk, AbortSignal.any([ending, timeout.signal]));
    const install = await pendingInstall(worktree, context);
    if (!install) return {};
    const installed = { ...worktree, packages: await install() };
    run.setWorktree(installed);
    return await updatedLockfiles(run, installed);
  } catch (error) {
    if (ending.aborted) return {};
    const trouble = "could not be run, since the dependencies could not be installed";
    if (timeout.signal.aborted) return { failure: { trouble: `${trouble} within ${timeoutMs} ms`, output: "" } };
    if (error instanceof CommandFailed && !error.isProgramMissing)
      return { failure: { trouble, output: error.message } };
    throw new Ended(endings.noWorktree(`The verify command ${trouble}. ${messageOf(error)}`));
  } finally {
    cancelTimer();
  }
}

async function updatedLockfiles(run: Run, worktree: Worktree): Promise<Installed> {
  if (!worktree.beforeVerify) return {};
  const git = sharedGit(worktree).inside(worktree);
  const { tree } = await currentFiles(git);
  const updated = (await git.differences(worktree.beforeVerify.tree, tree))
    .filter(({ path }) => LOCKFILES.has(posix.basename(path)))
    .filter(({ before, after }) => before.mode !== MODES.absent && after.mode !== MODES.absent);
  const objects = Object.fromEntries(updated.map(({ path, after }) => [path, after.object]));
  run.setWorktree({ ...worktree, installedLockfiles: { ...worktree.installedLockfiles, ...objects } });
  return { keepLockfiles: () => checkOutFiles(git, tree, Object.keys(objects)) };
}
