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
import { fingerprintsOf, installProjects, type Need, needsAtStart, projectsIn } from "../packages/follow.ts";
import type { Project } from "../packages/projects.ts";
import { install } from "./install.ts";
import type { Populated } from "./populate.ts";
import type { Preparation } from "./preparation.ts";
import { CommandFailed, runUsersCommand } from "./set-up-command.ts";

/** What the set-up's commands work on. */
interface Site {
  git: Git;
  worktree: Worktree;
  populated: Populated;
  /** The worktree's projects, before any command. */
  projects: Project[];
}

/** Runs the set-up. The result has no `setUp` if that cannot have changed anything. */
export async function runSetUp(
  git: Git,
  worktree: Worktree,
  populated: Populated,
  preparation: Preparation,
): Promise<Pick<Worktree, "setUp" | "packages">> {
  const { setup, signal } = preparation;
  // If the user gives a command, installing is its job. Otherwise we install what differs from the copied dependencies.
  const hasUsersCommands = !!(setup.install ?? setup.command);
  const [projects, usersProjects] = await Promise.all([
    projectsIn(worktree.path, populated.tracked, signal),
    hasUsersCommands ? [] : projectsIn(worktree.source ?? worktree.root, populated.tracked, signal),
  ]);
  await refreshPython(worktree, projects, preparation);
  const needs = hasUsersCommands ? [] : needsAtStart(projects, usersProjects, worktree);
  const hasCommands = hasUsersCommands || needs.length > 0;
  let packages: Packages = { installedFrom: fingerprintsOf(projects), due: [], doubts: [] };

  // Redirect links before the commands as well as after, or a command could write to the user's files through one.
  // Copies of ignored files were already redirected when they were made.
  const hasRedirected = populated.mayLeadBack ? await redirectToWorktree(worktree, signal) : false;
  if (!hasCommands && !hasRedirected) {
    refuseInheritedPackages(worktree);
    return { packages };
  }

  const before = await git.run(["rev-parse", "HEAD^{tree}"]);
  if (hasCommands) {
    const site = { git, worktree, populated, projects };
    try {
      packages = await runCommands(site, before, needs, preparation);
    } catch (error) {
      if (!(error instanceof CommandFailed) || !(await mayBeRunsFault(site, preparation))) throw error;
      preparation.warn(
        `The run went on without its set-up, which is tried again before any verify command. ${error.message}`,
      );
      const due = (["install", "command"] as const).filter((key) => setup[key]);
      packages = { installedFrom: fingerprintsOf(usersProjects), due, doubts: [] };
    }
    await redirectToWorktree(worktree, signal);
  }
  refuseInheritedPackages(worktree);
  const { tree: after, repositories } = await currentFiles(git);
  return { setUp: { before, after, repositories }, packages };
}

/** Redirects whatever leads from a worktree to the user's code, or rejects. Resolves to whether it changed anything. */
export async function redirectToWorktree(worktree: Worktree, signal?: AbortSignal): Promise<boolean> {
  const { slot, path: root, redirects } = worktree;
  if (!slot || !redirects) return false;
  return runFileTask("redirectLinks", { slot, root, redirects }, signal);
}

/** Runs the user's commands, or else the usual ones for `needs`. `tree` is what the worktree has checked out. */
async function runCommands(site: Site, tree: string, needs: Need[], preparation: Preparation): Promise<Packages> {
  const { git, worktree, populated, projects } = site;
  const { setup, slot, signal } = preparation;
  if (setup.install && !slot.installed) {
    await install(git, worktree, { ...populated, tree }, preparation);
    // Keeping the install moved its Python packages to the slot.
    if (slot.installed) await refreshPython(worktree, projects, preparation);
  }
  await runUsersCommand("command", worktree, preparation);
  const doubts = await installProjects(needs, worktree, preparation);
  const installed = await projectsIn(worktree.path, populated.tracked, signal);
  return { installedFrom: fingerprintsOf(installed), due: [], doubts };
}

/**
 * Whether the work that a run starts from may have broken a command, as conflict markers in a manifest do. Only the run
 * can correct that, so it must be allowed to start.
 */
async function mayBeRunsFault(
  { worktree, populated, projects }: Site,
  { resume, signal }: Preparation,
): Promise<boolean> {
  if (!resume?.saved) return false;
  const isResumedTask = resume.branch === worktree.branch;
  if (!isResumedTask) return true;
  // With the user's dependencies, the trouble is the machine's. The task fails, and can be resumed when that has passed.
  const usersProjects = await projectsIn(worktree.source ?? worktree.root, populated.tracked, signal);
  return !isDeepStrictEqual(fingerprintsOf(projects), fingerprintsOf(usersProjects));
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
