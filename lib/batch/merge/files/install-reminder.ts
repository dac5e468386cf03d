import { posix } from "node:path";
import { type Difference, type Git, MODES } from "../../../git/git.ts";
import { oneLine } from "../../../shared/text/plain.ts";
import { dependencyPart } from "../../../worktrees/packages/ecosystems.ts";
import { projectsIn } from "../../../worktrees/packages/follow.ts";
import { isDependencyFile } from "../../../worktrees/packages/projects.ts";
import { usualCommand } from "../../../worktrees/packages/usual-command.ts";
import type { MergeContext } from "../context.ts";
import type { Accepted } from "../queue/queue.ts";
import { addWarning, type Resolutions } from "../resolution.ts";

/** Says which install command to run, beside each run whose apply or undo has changed the user's dependencies. */
export async function remindToInstall(
  resolutions: Resolutions,
  accepted: Accepted[],
  { git, target, options }: MergeContext,
): Promise<void> {
  if (options.dryRun) return;
  for (const { submission, step } of accepted) {
    const paths: string[] = [];
    for (const difference of step.differences)
      if (await changesDependencies(git, difference)) paths.push(difference.path);
    for (const project of await projectsIn(target.root, paths)) {
      if (project.kind === "other" || project.files.length === 0) continue;
      const usual = await usualCommand(target.root, project);
      const action = usual ? `Run \`${usual.text}\`` : `Install those of ${oneLine(project.files.join(", "))}`;
      const where = usual && project.directory !== "." ? ` in ${oneLine(project.directory)}/` : "";
      addWarning(resolutions, submission.run.id, `Your dependencies have changed. ${action}${where}.`);
    }
  }
}

async function changesDependencies(git: Git, { path, before, after }: Difference): Promise<boolean> {
  if (!isDependencyFile(path) || [before.mode, after.mode].includes(MODES.submodule)) return false;
  if ([before.mode, after.mode].includes(MODES.absent)) return true;
  const partOf = async (object: string): Promise<string> =>
    dependencyPart(posix.basename(path), await git.run(["cat-file", "blob", object]));
  return (await partOf(before.object)) !== (await partOf(after.object));
}
