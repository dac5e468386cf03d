import { existsSync } from "node:fs";
import { mkdir, readdir, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import type { AccessRule, Confinement } from "../../../protocol/sandbox.ts";
import { selectedTools } from "../../config/selectors.ts";
import type { Repository, Worktree } from "../../domain/changes/worktree.ts";
import type { Sandbox } from "../../domain/options.ts";
import type { Services } from "../../domain/parent.ts";
import { NO_FETCHING } from "../../git/command.ts";
import { Git } from "../../git/git.ts";
import { originOf } from "../../git/layout.ts";
import { findCredentials } from "../../pi/credentials.ts";
import type { Installation } from "../../pi/installation.ts";
import { messageOf } from "../../shared/errors.ts";
import { expandHome, isInside, realPath } from "../../shared/paths.ts";
import { CONVERSATION, QUEUE_VARIABLE } from "../../system/rpc/methods.ts";
import { makePrivate, RpcServer } from "../../system/rpc/server.ts";
import { accessTo } from "../../system/sandbox/access.ts";
import { type Cache, cacheVariables, usersCaches } from "../../system/sandbox/caches.ts";
import { SANDBOX_VARIABLE } from "../../system/sandbox/command.ts";
import { rulesFile, sandboxFolder } from "../../system/sandbox/folder.ts";
import { Namespaces } from "../../system/sandbox/namespaces.ts";
import { TMPDIR_NAME, tmpVariables, withOwnTmp } from "../../system/sandbox/own-tmp.ts";
import { provenSandbox } from "../../system/sandbox/probe.ts";
import { type GitSettings, gitSettingsOf, gitSettingsWithin } from "../../worktrees/guards/git-settings.ts";
import { runFileTask } from "../../worktrees/ignored/client.ts";
import { insideIgnored } from "../../worktrees/ignored/search-ignored.ts";
import { cleanGitConfigs } from "../../worktrees/sandbox/git-credentials.ts";
import { objectStores, type Places, rulesFor } from "../../worktrees/sandbox/rules.ts";
import { remoteServiceVariables, serviceSockets } from "../../worktrees/sandbox/services.ts";
import { usualCredentialFiles, usualCredentialVariables } from "../../worktrees/sandbox/usual-credentials.ts";
import type { Run, RunDependencies } from "../run.ts";

/** One run's sandbox, which lasts through all of its attempts. */
export interface RunSandbox {
  /** For the agent's commands and file tools. It is decided at the first call, which must follow the set-up. */
  forAgent(): Promise<Confinement>;
  /** For set-up and verify commands, which may write to the run's own worktree whatever its tools are. */
  forUsersCommands(worktree?: Worktree, command?: string): Confinement;
  /** For our own git commands. It does not depend on this process, so a later one can use it after a crash. */
  forGit(worktree: Worktree): Confinement;
  /** For the git commands that take a snapshot of the run's files, from which a child run's worktree starts. */
  forSnapshot(): Confinement;
  close(): Promise<unknown>;
}

/** Whose commands a sandbox confines: a run's, or those of a worktree that belongs to no run. */
export interface SandboxUser {
  id: string;
  projectDir: string;
  /** Present if the commands run in a worktree. */
  repository: Repository | undefined;
  mayEdit: boolean;
  /** Their providers' credentials are withheld. */
  models: Services["models"];
  /** The worktree, once it has been made. */
  checkout(): Worktree | undefined;
  warn(text: string): void;
  /** Its task and commands. What they name in /tmp stays readable. */
  texts?: string[];
  /** Present if its commands may start runs. */
  methodsForShell?: Parameters<RpcServer["addMethods"]>[0];
}

export function openRunSandbox(run: Run, asked: Sandbox, dependencies: RunDependencies): Promise<RunSandbox> {
  const { session, repository, settings } = run.plan;
  const user: SandboxUser = {
    id: run.id,
    projectDir: session.projectDir,
    repository,
    mayEdit: selectedTools(session).some((tool) => tool === "edit" || tool === "write"),
    models: run.services.models,
    checkout: () => run.checkout,
    warn: (text) => run.warn(text),
    texts: [JSON.stringify([run.plan.request, run.record.verification, settings])],
    methodsForShell: run.depth < settings.maxDepth ? () => dependencies.delegation.methodsForShell(run) : undefined,
  };
  return openSandbox(user, asked, dependencies.installation);
}

export async function openSandbox(user: SandboxUser, asked: Sandbox, installation: Installation): Promise<RunSandbox> {
  const { projectDir, repository, mayEdit, methodsForShell } = user;
  const editsInPlace = mayEdit && !repository;
  const [program, credentials, git, folder] = await Promise.all([
    provenSandbox(),
    findCredentials(installation, user.models),
    editsInPlace ? gitSettingsWithin(projectDir) : Promise.all([gitSettingsOf(projectDir)]),
    makeFolder(user.id),
  ]);
  const { agentDir, storageDir } = installation;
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
    checkout: undefined,
    credentials: credentials.files,
    usualCredentials: [...(await usualCredentialFiles()), ...withheldFiles],
    cleanGitConfigs: await cleanGitConfigs([...inProject, ...inCheckouts], storageDir),
    sockets: [...(await serviceSockets()), ...sshAgent],
  };
  const gitFolders = [commonDir, usersDir].filter((path) => path !== undefined);
  const sandbox = await denyingGitsCopies(user, asked, gitFolders);
  if (process.platform === "darwin")
    for (const { path } of rulesFor({ ...sandbox, allowWrite: [] }, places, false).filter((rule) => rule.substitute))
      user.warn(`On macOS the sandbox cannot hide the credential in ${path}. Move it to a git credential helper.`);
  // On Linux, a rule for a path that is missing protects nothing, so the rules are fixed as the run starts.
  const enforcedInPlace = (limits: Sandbox): AccessRule[] =>
    repository ? [] : rulesFor(limits, places, mayEdit).filter(({ path }) => existsSync(path));
  if (editsInPlace) await writeFile(rulesFile(user.id), JSON.stringify(enforcedInPlace(sandbox)));
  const gitStores = commonDir ? objectStores(commonDir).filter(existsSync) : [];
  const snapshotRules = enforcedInPlace({ ...sandbox, allowWrite: gitStores, denyRead: [] });

  const inUse = [...(await pathsInUse(places)), ...checkouts, ...gitFolders];

  const caches = usersCaches([projectDir, repository?.root ?? projectDir]);
  const { overlaid, readOnly } = sortCaches(caches, sandbox, places);

  // The manager's socket would let a command start runs outside the sandbox, so the run gets one of its own.
  const server = methodsForShell && new RpcServer(folder);
  if (methodsForShell) server?.addMethods(methodsForShell);
  await server?.open();
  const socket: AccessRule[] = server ? [{ path: realPath(server.path), access: "read" }] : [];
  const namespaces = await Namespaces.open({
    bwrap: program,
    folder,
    caches: overlaid,
    hasOwnNetwork: !sandbox.network,
  });
  const { launcher = [program], overlays = [] } = namespaces ?? {};

  const secrets = [...credentials.variables, ...usualCredentialVariables(), ...remoteServiceVariables()].filter(
    (name) => !sandbox.allowEnv?.includes(name),
  );
  const withheld = Object.fromEntries([...secrets, CONVERSATION, QUEUE_VARIABLE].map((name) => [name, null]));
  const tmp = join(folder, "own/tmp");
  const env = {
    ...withheld,
    ...tmpVariables(tmp),
    ...(process.platform === "darwin" && tmpVariablesOfTools(tmp)),
    ...cacheVariables(readOnly, overlays, join(folder, "own")),
    [SANDBOX_VARIABLE]: server?.path ?? "on",
  };
  const passed = Object.entries(process.env).flatMap(([name, value = ""]) => (name in env ? [] : value));
  const confinementOf = (worktree: Worktree | undefined, mayEdit: boolean, command = ""): Confinement => {
    const confinement: Confinement = {
      launcher,
      sharesProcesses: !!namespaces,
      rules: [...rulesFor(sandbox, { ...places, checkout: worktree }, mayEdit), ...socket],
      overlays,
      network: sandbox.network ? "host" : namespaces ? "run" : "none",
      env,
    };
    return withOwnTmp(confinement, tmp, inUse, [
      ...passed,
      ...(user.texts ?? []),
      ...(sandbox.allowRead ?? []),
      command,
    ]);
  };
  // Git must see the denied files, or it would take them for changed.
  const ofGit = (rules: AccessRule[]): Confinement => ({
    launcher: [program],
    rules,
    overlays: [],
    network: sandbox.network ? "host" : "none",
    env: withheld,
  });
  let ofAgent: Confinement | undefined;

  return {
    async forAgent() {
      ofAgent ??= confinementOf(user.checkout(), mayEdit);
      return ofAgent;
    },
    forUsersCommands: (worktree, command) =>
      confinementOf(worktree ?? user.checkout(), mayEdit || !!repository, command),
    forGit: (worktree) =>
      ofGit(rulesFor({ ...sandbox, allowWrite: [], denyRead: [] }, { ...places, checkout: worktree }, true)),
    forSnapshot: () => user.checkout()?.sandbox ?? ofGit(snapshotRules),
    close: () => Promise.allSettled([namespaces?.close(), server?.close()]),
  };
}

/** `readOnly` are the caches that `allowWrite` does not cover, and `overlaid` the folders of those that can get an overlay. */
function sortCaches(caches: Cache[], sandbox: Sandbox, places: Places): { overlaid: string[]; readOnly: Cache[] } {
  const { projectDir, storageDir, git } = places;
  // A relative path starts from the run's worktree, which does not exist yet.
  const allowWrite = sandbox.allowWrite.filter((path) => /^[~/]/.test(path));
  const rules = rulesFor({ ...sandbox, allowWrite }, places, false);
  // What is written below an overlay is lost with it, so none may cover a path whose writes must last.
  const lasting = [projectDir, storageDir, git[0]?.repository?.commonDir ?? projectDir].map((path) => realPath(path));
  lasting.push(...rules.filter(({ access }) => access === "write").map(({ path }) => path));
  const canOverlay = (cache: string): boolean =>
    existsSync(cache) && accessTo(cache, rules) === "read" && !lasting.some((path) => isInside(cache, path));
  return {
    overlaid: [...new Set(caches.map(({ path }) => realPath(path)))].filter(canOverlay),
    readOnly: caches.filter(({ path }) => accessTo(realPath(path), rules) !== "write"),
  };
}

/** A denied file that git has a copy of is hidden only if git's objects are hidden too. */
async function denyingGitsCopies(user: SandboxUser, sandbox: Sandbox, gitDirs: string[]): Promise<Sandbox> {
  if (gitDirs.length === 0) return sandbox;
  const { projectDir } = user;
  // Every worktree starts from a commit of the user's files, with the untracked ones that git does not ignore.
  const query = ["ls-files", "--cached", "--others", "--exclude-standard", "--"];
  // Any other failure leaves it unknown whether git has a copy, so the run must not start.
  const unlessOutside = (error: unknown): undefined => {
    if (!messageOf(error).includes("is outside repository")) throw error;
  };
  for (const path of sandbox.denyRead) {
    if (
      !(await new Git(projectDir, { env: NO_FETCHING })
        .run([...query, `:(literal)${expandHome(path)}`])
        .catch(unlessOutside))
    )
      continue;
    user.warn(
      `sandbox.denyRead names ${path}, which git does not ignore and may have a copy of. So the subagent cannot use git in this project.`,
    );
    return { ...sandbox, denyRead: [...sandbox.denyRead, ...gitDirs.flatMap(objectStores)] };
  }
  return sandbox;
}

function repositoriesOf(found: GitSettings[]): string[] {
  return found.filter(({ repository }) => repository).map(({ directory }) => directory);
}

/** Java and Nx ignore TMPDIR, and macOS cannot give a run a /tmp of its own. */
function tmpVariablesOfTools(tmp: string): Record<string, string> {
  const java = `${process.env.JAVA_TOOL_OPTIONS ?? ""} -Djava.io.tmpdir=${tmp}`.trim();
  return { JAVA_TOOL_OPTIONS: java, NX_SOCKET_DIR: tmp, NX_NATIVE_FILE_CACHE_DIRECTORY: tmp };
}

/** What commands need to read, even if it is in the user's /tmp. */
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
