// The last steps in making a worktree: the user's commands, and a check that nothing leads back to the user's code.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Packages, Worktree } from "../../domain/changes/worktree.ts";
import type { Git } from "../../git/git.ts";
import { currentFiles } from "../../git/snapshot.ts";
import { SubagentError } from "../../shared/errors.ts";
import { isInside } from "../../shared/paths.ts";
import { runFileTask } from "../ignored/client.ts";
import { fingerprintsOf, installProjects, needsAtStart, projectsIn } from "../packages/follow.ts";
import type { Project } from "../packages/projects.ts";
import { install } from "./install.ts";
import type { Populated, Preparation } from "./populate.ts";
import { CommandFailed, runUsersCommand } from "./set-up-command.ts";

/** Runs the set-up. The result has no `setUp` if that cannot have changed anything. */
export async function setUp(
  git: Git,
  worktree: Worktree,
  populated: Populated,
  preparation: Preparation,
): Promise<Pick<Worktree, "setUp" | "packages">> {
  const { setup, slot, signal } = preparation;
  const hasOwnCommands = !!(setup.install ?? setup.command);
  const [projects, originals] = await Promise.all([
    projectsIn(worktree.path, populated.tracked, signal),
    hasOwnCommands ? [] : projectsIn(worktree.source ?? worktree.root, populated.tracked, signal),
  ]);
  await refreshPython(worktree, projects, preparation);
  const needs = hasOwnCommands ? [] : needsAtStart(projects, originals, worktree);
  const hasCommands = hasOwnCommands || needs.length > 0;
  const packages: Packages = { installedFrom: fingerprintsOf(projects), due: [], doubts: [] };
  // Redirect links before the commands as well as after, or a command could write to the user's files through one.
  // Copies of ignored files were already redirected when they were made.
  const isRedirected = populated.mayLeadBack && (await redirectToWorktree(worktree, signal));
  if (!hasCommands && !isRedirected) {
    refuseInheritedPackages(worktree);
    return { packages };
  }

  const before = await git.run(["rev-parse", "HEAD^{tree}"]);
  try {
    if (setup.install && !slot.installed) {
      await install(git, worktree, before, populated, preparation);
      if (slot.installed) await refreshPython(worktree, projects, preparation);
    }
    if (setup.command) await runUsersCommand("command", worktree, preparation);
    packages.doubts = await installProjects(needs, worktree, preparation);
    if (hasCommands)
      packages.installedFrom = fingerprintsOf(await projectsIn(worktree.path, populated.tracked, signal));
  } catch (error) {
    // Earlier edits, such as conflict markers in a manifest, may be the cause, and only the run can correct them. A task
    // that merely resumes with the same dependencies has met trouble with the machine, and waits for that to pass.
    const { resume } = preparation;
    const usersProjects = await projectsIn(worktree.source ?? worktree.root, populated.tracked, signal);
    const hasSameDependencies = isDeepStrictEqual(fingerprintsOf(projects), fingerprintsOf(usersProjects));
    const isMachineTrouble = resume?.branch === worktree.branch && hasSameDependencies;
    if (!(error instanceof CommandFailed) || !resume?.saved || isMachineTrouble) throw error;
    preparation.warn(
      `The run went on without its set-up, which is tried again before any verify command. ${error.message}`,
    );
    packages.installedFrom = fingerprintsOf(originals);
    packages.due = (["install", "command"] as const).filter((key) => setup[key]);
  }
  if (hasCommands) await redirectToWorktree(worktree, signal);
  refuseInheritedPackages(worktree);
  const { tree: after, repositories } = await currentFiles(git);
  return { setUp: { before, after, repositories }, packages };
}

async function refreshPython(
  worktree: Worktree,
  projects: Project[],
  { slot, setup, signal }: Preparation,
): Promise<void> {
  const { path: root, source = worktree.root, redirects = [] } = worktree;
  const isCopied = setup.copyIgnored !== false && !setup.command;
  const python = projects.filter(({ files }) => isCopied && files.some((path) => path.endsWith("pyproject.toml")));
  const directories = [...new Set(python.map(({ directory }) => directory))];
  const input = { slot: slot.path, root, source, directories, redirects, env: { ...process.env } };
  await runFileTask("refreshPython", input, signal);
}

/** Redirects whatever leads from a worktree to the user's code, or rejects. Resolves to whether it changed anything. */
export async function redirectToWorktree(worktree: Worktree, signal?: AbortSignal): Promise<boolean> {
  const { slot, path: root, redirects } = worktree;
  return !!slot && !!redirects && runFileTask("redirectLinks", { slot, root, redirects }, signal);
}

/** Node looks for a package in every directory above, so a worktree inside the checkout would get the user's. */
function refuseInheritedPackages({ path, redirects = [] }: Worktree): void {
  const outer = redirects.find(
    ({ from, to }) => to === path && isInside(from, path) && existsSync(join(from, "node_modules")),
  );
  if (!outer || existsSync(join(path, "node_modules"))) return;
  throw new SubagentError(
    "WORKTREE_FAILED",
    `The worktree lies inside ${outer.from} and has no node_modules, so its tests would run your checkout's code. Name node_modules in worktreeSetup.copy, or move Pi's agent directory out of the project.`,
  );
}
