import { join } from "node:path";
import type { WorktreePlan } from "../../config/plan.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { unappliedWork } from "../../domain/record.ts";
import { isLinked } from "../../git/layout.ts";
import { SubagentError } from "../../shared/errors.ts";
import { realPath } from "../../shared/paths.ts";
import { accessTo } from "../../system/sandbox/access.ts";
import { createWorktree, nameWorktree } from "../../worktrees/create/create.ts";
import { keyPrints } from "../../worktrees/guards/credentials.ts";
import type { WorktreePool } from "../../worktrees/pool.ts";
import type { Slot } from "../../worktrees/slot.ts";
import { inSlot } from "../../worktrees/slot.ts";
import type { Run, RunDependencies } from "../run.ts";
import { firstBuildOf } from "../verify/first-build.ts";
import { setUpContextOf } from "./set-up-context.ts";

/** Creates the run's worktree. Each step is stored first, so that any manager can undo it after a crash. */
export async function prepareWorktree(run: Run, dependencies: RunDependencies): Promise<void> {
  const { store, worktrees, installation } = dependencies;
  const { plan, record, ending } = run;
  const { repository, request, from } = plan;
  if (record.checkout?.phase === "ready" && isLinked(record.checkout)) {
    const problem = `An earlier release kept this run's worktree, ${record.checkout.path}, which shares your repository's branches and remotes, so no subagent may work there`;
    throw new SubagentError(
      "WORKTREE_FAILED",
      `${problem}. If the run now has saved changes, resume it again. Otherwise copy what you need, and discard it.`,
    );
  }
  // A resumed run still has its worktree if its changes could not be saved.
  if (!repository || !request.worktree || record.checkout?.phase === "ready") return;
  const storageDir = store.folders.root;
  const step = async (worktree: Worktree): Promise<void> => {
    // Once the ending is decided, the outcome may be in the store, and this running record must not overwrite it.
    ending.signal.throwIfAborted();
    run.setWorktree(worktree);
    await store.saveEverywhere({ record });
  };
  const own = unappliedWork(record);
  const unplaced = nameWorktree(request.worktree, record.id, repository, storageDir);
  const slot = await acquireSlot(
    worktrees,
    { ...plan, repository },
    { isSandboxed: !!run.sandbox, branch: unplaced.branch },
  );
  // Keep the run's earlier unapplied work in the record, so that a failure from here on does not lose it.
  const named = { ...own, ...inSlot(unplaced, slot.path) };
  if (ending.isDecided) return worktrees.discard(named);
  await step(named);
  const ready = await createWorktree(named, {
    ...setUpContextOf(run, installation.sdk, ending.signal),
    agentDir: plan.session.agentDir,
    storageDir,
    slot,
    parentWorktree: plan.parentRun?.worktree,
    parentSandbox: plan.parentRun?.sandbox,
    resume: from?.work,
    ignoredFiles: record.ignoredFiles,
    hasPermissionChecks: !!run.services.permissions?.permissionState().extensions.length,
    sandbox: run.sandbox,
    firstBuild: firstBuildOf(run, dependencies),
  });
  await step({ ...ready, keyPrints: keyPrints() });
}

export async function acquireSlot(
  worktrees: WorktreePool,
  { repository, parentRun, settings }: Pick<WorktreePlan, "repository" | "parentRun" | "settings">,
  { isSandboxed, branch }: { isSandboxed: boolean; branch: string },
): Promise<Slot> {
  const { root, source, commonDir } = repository;
  const parentSandbox = parentRun?.sandbox;
  // Making a worktree runs the filters that the repository's configuration names, outside any sandbox.
  if (parentSandbox && accessTo(realPath(join(commonDir, "config")), parentSandbox.rules) === "write") {
    const reason = `A sandboxed run made the repository at ${root}, so it cannot have worktrees yet. Leave out "worktree".`;
    throw new SubagentError("WORKTREE_FAILED", reason);
  }
  return worktrees.acquire(JSON.stringify([root, source, commonDir, isSandboxed]), settings.idleWorkerMs, branch);
}
