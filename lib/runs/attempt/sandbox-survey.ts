// Looks through the machine for what a sandbox must hide, protect or leave readable.

import { existsSync } from "node:fs";
import { mkdir, readdir } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import type { Repository } from "../../domain/changes/worktree.ts";
import type { Sandbox } from "../../domain/options.ts";
import type { Services } from "../../domain/parent.ts";
import { NO_FETCHING } from "../../git/command.ts";
import { Git } from "../../git/git.ts";
import { originOf } from "../../git/layout.ts";
import { findCredentials } from "../../pi/credentials.ts";
import type { Installation } from "../../pi/installation.ts";
import { messageOf } from "../../shared/errors.ts";
import { expandHome, realPath } from "../../shared/paths.ts";
import { makePrivate } from "../../system/rpc/server.ts";
import { sandboxFolder } from "../../system/sandbox/folder.ts";
import { TMPDIR_NAME } from "../../system/sandbox/own-tmp.ts";
import { type GitSettings, gitSettingsOf, gitSettingsWithin } from "../../worktrees/guards/git-settings.ts";
import { runFileTask } from "../../worktrees/ignored/client.ts";
import { insideIgnored } from "../../worktrees/ignored/search-ignored.ts";
import { cleanGitConfigs } from "../../worktrees/sandbox/git-credentials.ts";
import { objectStores, type Places } from "../../worktrees/sandbox/rules.ts";
import { serviceSockets } from "../../worktrees/sandbox/services.ts";
import { usualCredentialFiles } from "../../worktrees/sandbox/usual-credentials.ts";

export interface SandboxSite {
  id: string;
  projectDir: string;
  /** Present if the commands run in a worktree. */
  repository: Repository | undefined;
  mayEdit: boolean;
  /** Their providers' credentials are withheld. */
  models: Services["models"];
  warn(text: string): void;
}

interface Survey {
  places: Places;
  /** The git directory of the project's repository, if it is in one. */
  commonDir: string | undefined;
  /** That directory, and the user's own if the project is a parent run's worktree. */
  gitFolders: string[];
  /** What commands need to read, even if it is in the user's /tmp. */
  inUse: string[];
  /** The variables that hold the providers' credentials. */
  credentialVariables: string[];
}

/** Also makes the folder for the run's temporary files. */
export async function surveySite(site: SandboxSite, asked: Sandbox, installation: Installation): Promise<Survey> {
  const { projectDir, repository, mayEdit } = site;
  const { agentDir, storageDir } = installation;
  const editsInPlace = mayEdit && !repository;
  const [credentials, git, folder] = await Promise.all([
    findCredentials(installation, site.models),
    editsInPlace ? gitSettingsWithin(projectDir) : Promise.all([gitSettingsOf(projectDir)]),
    makeFolder(site.id),
  ]);
  const commonDir = git[0]?.repository?.commonDir;
  // A parent run's repository borrows the user's objects.
  const usersDir = (await originOf(dirname(commonDir ?? projectDir)))?.commonDir;
  const usersRoot = usersDir && basename(usersDir) === ".git" ? dirname(usersDir) : undefined;
  const checkouts = [repository?.root, usersRoot].filter((root) => root !== undefined);
  // A worktree is not given its checkout's ignored secrets, so it must not read them there either.
  const inCheckouts = (await Promise.all(checkouts.map(gitSettingsWithin))).flat();
  const { secrets: withheldFiles } = await insideIgnored(repositoriesOf(inCheckouts), storageDir);
  const { gitFolders: ignoredGitFolders } = await insideIgnored(editsInPlace ? repositoriesOf(git) : [], storageDir);
  const inProject = repository || mayEdit ? git : await gitSettingsWithin(projectDir);
  const { SSH_AUTH_SOCK } = process.env;
  const sshAgent = SSH_AUTH_SOCK && !asked.allowEnv?.includes("SSH_AUTH_SOCK") ? [SSH_AUTH_SOCK] : [];
  const places: Places = {
    agentDir,
    storageDir,
    projectDir,
    git,
    ignoredGitFolders,
    folder,
    worktree: undefined,
    credentials: credentials.files,
    usualCredentials: [...(await usualCredentialFiles()), ...withheldFiles],
    cleanGitConfigs: await cleanGitConfigs([...inProject, ...inCheckouts], storageDir),
    sockets: [...(await serviceSockets()), ...sshAgent],
  };
  const gitFolders = [commonDir, usersDir].filter((path) => path !== undefined);
  const inUse = [...(await pathsInUse(places)), ...checkouts, ...gitFolders];
  return { places, commonDir, gitFolders, inUse, credentialVariables: credentials.variables };
}

/** A denied file that git has a copy of is hidden only if git's objects are hidden too. */
export async function denyingGitsCopies(site: SandboxSite, sandbox: Sandbox, gitFolders: string[]): Promise<Sandbox> {
  if (gitFolders.length === 0) return sandbox;
  for (const path of sandbox.denyRead) {
    if (!(await mayBeInGit(expandHome(path), site.projectDir))) continue;
    site.warn(
      `sandbox.denyRead names ${path}, which git does not ignore and may have a copy of. So the subagent cannot use git in this project.`,
    );
    return { ...sandbox, denyRead: [...sandbox.denyRead, ...gitFolders.flatMap(objectStores)] };
  }
  return sandbox;
}

/** Every worktree starts from a commit of the user's files, with the untracked ones that git does not ignore. */
async function mayBeInGit(path: string, projectDir: string): Promise<boolean> {
  const git = new Git(projectDir, { env: NO_FETCHING });
  try {
    return !!(await git.run(["ls-files", "--cached", "--others", "--exclude-standard", "--", `:(literal)${path}`]));
  } catch (error) {
    if (messageOf(error).includes("is outside repository")) return false;
    // It is unknown whether git has a copy, so the run must not start.
    throw error;
  }
}

function repositoriesOf(found: GitSettings[]): string[] {
  return found.filter(({ repository }) => repository).map(({ directory }) => directory);
}

async function pathsInUse({ projectDir, agentDir, storageDir }: Places): Promise<string[]> {
  const entries = await readdir(projectDir, { withFileTypes: true });
  const links = entries.filter((entry) => entry.isSymbolicLink()).map(({ name }) => join(projectDir, name));
  const programs = [process.execPath, import.meta.dirname, ...(process.env.PATH?.split(":") ?? [])];
  return [projectDir, agentDir, storageDir, homedir(), ...links, ...programs];
}

async function makeFolder(runId: string): Promise<string> {
  const folder = sandboxFolder(runId);
  await makePrivate(dirname(folder));
  // A resumed run has the same ID as before.
  if (existsSync(folder)) await runFileTask("removePath", folder);
  await mkdir(join(folder, "own/tmp", TMPDIR_NAME), { recursive: true });
  return realPath(folder);
}
