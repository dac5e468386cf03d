// Keeps a worktree's dependencies in step with its manifests and lockfiles.

import { isAbsolute, join } from "node:path";
import type { Packages, Worktree } from "../../domain/changes/worktree.ts";
import { sharedGit } from "../../git/git.ts";
import { SubagentError } from "../../shared/errors.ts";
import { isInside } from "../../shared/paths.ts";
import { oneLine } from "../../shared/text/plain.ts";
import { listed } from "../../shared/text/wording.ts";
import { type CommandContext, CommandFailed, runCommand, runUsersCommand } from "../create/set-up-command.ts";
import { environmentIn } from "../environment.ts";
import { runFileTask } from "../ignored/client.ts";
import { isDependencyFile, type Project } from "./projects.ts";
import { usualCommand } from "./usual-command.ts";

export const INSTALL_REMEDY = "Give a command that installs them with --install, or as worktreeSetup.install.";

/** A project whose packages must be installed. If an optional one cannot be, that only leaves a doubt. */
export interface Need {
  project: Project;
  isOptional: boolean;
}

export async function projectsIn(root: string, paths: string[], signal?: AbortSignal): Promise<Project[]> {
  const files = paths.filter(isDependencyFile);
  return files.length > 0 ? runFileTask("findProjects", { root, paths: files }, signal) : [];
}

export function fingerprintsOf(projects: Project[]): Packages["installedFrom"] {
  return Object.fromEntries(projects.map(({ id, fingerprint }) => [id, fingerprint]));
}

/** Compares a new worktree's projects with those of the checkout that its dependencies were copied from. */
export function needsAtStart(projects: Project[], originals: Project[], worktree: Worktree): Need[] {
  const byId = new Map(originals.map((original) => [original.id, original]));
  return projects.flatMap((project) => {
    const original = byId.get(project.id);
    if (project.kind === "other") return [];
    if (original?.fingerprint !== project.fingerprint) return [needOf(project, worktree)];
    // File times only suggest that the user has yet to install, since switching branch and back changes them too.
    return original.installation === "outdated" ? [{ project, isOptional: true }] : [];
  });
}

/** What a run's edits call for, as a function that installs it. Undefined if its dependencies are up to date. */
export async function pendingInstall(
  worktree: Worktree,
  context: CommandContext,
): Promise<(() => Promise<Packages>) | undefined> {
  const { packages, path: root } = worktree;
  if (!packages) return undefined;
  const git = sharedGit(worktree).inside(worktree);
  const paths = await git.list(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  const projects = await projectsIn(root, paths, context.signal);
  const changed = projects.filter(({ id, fingerprint }) => packages.installedFrom[id] !== fingerprint);
  const needs = changed.filter(({ kind }) => kind !== "other").map((project) => needOf(project, worktree));
  const due = new Set(packages.due);
  if (context.setup.install && changed.length > 0) due.add("install");
  if (due.size === 0 && needs.length === 0) return undefined;
  return async () => {
    for (const key of ["install", "command"] as const) if (due.has(key)) await runUsersCommand(key, worktree, context);
    const doubts = due.size > 0 ? [] : await installProjects(needs, worktree, context);
    return { installedFrom: fingerprintsOf(await projectsIn(root, paths, context.signal)), due: [], doubts };
  };
}

/** Runs each project's usual command. Resolves to the reasons why the packages may still be wrong. */
export async function installProjects(needs: Need[], worktree: Worktree, context: CommandContext): Promise<string[]> {
  const doubts: string[] = [];
  for (const need of needs) {
    const doubt = await installProject(need, worktree, context);
    if (doubt) doubts.push(doubt);
  }
  return doubts;
}

/** Resolves to the reason why the packages may still be wrong, if there is one. */
async function installProject(
  { project, isOptional }: Need,
  worktree: Worktree,
  context: CommandContext,
): Promise<string | undefined> {
  const subject = `The dependencies of ${oneLine(listed(project.files))}`;
  const usual = await usualCommand(worktree.path, project);
  if (!usual || !context.mayRunCode || installsOutside(project, worktree)) {
    const doubt = `${subject} have changed, and were not installed.`;
    if (context.mustInstall && !isOptional) throw new SubagentError("WORKTREE_FAILED", `${doubt} ${INSTALL_REMEDY}`);
    context.warn(`${doubt} ${INSTALL_REMEDY}`);
    return doubt;
  }

  const withoutScripts = context.isTrusted ? undefined : usual.withoutScripts;
  const command = [usual.text, usual.unattended, withoutScripts].filter(Boolean).join(" ");
  const failure = await runCommand({ command, directory: project.directory, log: "install.log" }, worktree, context);
  if (failure) {
    if (!isOptional)
      throw new CommandFailed(`${subject} have changed, and could not be installed.`, failure, INSTALL_REMEDY);
    const doubt = `${subject} may be out of date, since \`${usual.text}\` failed.`;
    context.warn(`${doubt} ${INSTALL_REMEDY}`);
    return doubt;
  }
  const hasSkippedScripts = withoutScripts && project.hasInstallScripts;
  return hasSkippedScripts
    ? `${subject} were installed without their scripts, since the project is not trusted.`
    : undefined;
}

/** A project that nobody has installed, away from the run's directory, may be only an example or a fixture. */
function needOf(project: Project, { path, prefix }: Worktree): Need {
  const holdsRun = isInside(join(path, project.directory), join(path, prefix));
  return { project, isOptional: project.installation === "absent" && !holdsRun };
}

/** Whether the usual command would change an environment of the user's, of which the worktree has no copy. */
function installsOutside({ kind }: Project, worktree: Worktree): boolean {
  const env = environmentIn(worktree);
  const conda = env.CONDA_DEFAULT_ENV === "base" ? undefined : env.CONDA_PREFIX;
  const isOutside = (path: string | undefined): boolean =>
    !!path && isAbsolute(path) && !isInside(worktree.slot ?? worktree.path, path) && !isInside(worktree.path, path);
  if (kind === "uv") return isOutside(env.UV_PROJECT_ENVIRONMENT);
  if (kind !== "poetry") return false;
  return isOutside(env.VIRTUAL_ENV ?? conda) || /^(false|0)$/i.test(env.POETRY_VIRTUALENVS_CREATE ?? "");
}
