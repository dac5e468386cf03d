import { selectedTools } from "../../config/selectors.ts";
import { endings } from "../../shared/endings.ts";
import type { Run, RunDependencies } from "../run.ts";
import type { SandboxUser } from "./run-sandbox.ts";

/** Makes what all of a run's attempts share. If a step fails, the run fails instead of going on without it. */
export async function prepareRun(run: Run, dependencies: RunDependencies): Promise<void> {
  const { sandbox } = run.record;
  if (sandbox) {
    try {
      const { openSandbox } = await import("./run-sandbox.ts");
      run.sandbox = await openSandbox(sandboxUserOf(run, dependencies), sandbox, dependencies.installation);
    } catch (error) {
      run.ending.offer(endings.threw(error, "CONFIG_ERROR"));
    }
  }
  if (run.plan.repository && !run.ending.isDecided) {
    try {
      const { prepareWorktree } = await import("./prepare-worktree.ts");
      await prepareWorktree(run, dependencies);
    } catch (error) {
      run.ending.offer(endings.noWorktree(error));
    }
  }
  await dependencies.delegation.resumeChildRuns(run);
}

function sandboxUserOf(run: Run, { delegation }: RunDependencies): SandboxUser {
  const { session, repository, settings, request } = run.plan;
  return {
    id: run.id,
    projectDir: session.projectDir,
    repository,
    mayEdit: selectedTools(session).some((tool) => tool === "edit" || tool === "write"),
    models: run.services.models,
    worktree: () => run.worktree,
    warn: (text) => run.warn(text),
    texts: [JSON.stringify([request, run.record.verification, settings])],
    methodsForShell: run.depth < settings.maxDepth ? () => delegation.methodsForShell(run) : undefined,
  };
}
