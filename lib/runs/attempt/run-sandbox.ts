// Turns the `sandbox` setting into the confinements that commands are started with, and opens what those refer to: the
// run's namespaces, its socket and its temporary folder.

import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { AccessRule, Confinement } from "../../../protocol/sandbox.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import type { Sandbox } from "../../domain/options.ts";
import type { Installation } from "../../pi/installation.ts";
import { isInside, realPath } from "../../shared/paths.ts";
import { CONVERSATION, QUEUE_VARIABLE } from "../../system/rpc/methods.ts";
import { RpcServer } from "../../system/rpc/server.ts";
import { accessTo } from "../../system/sandbox/access.ts";
import { type Cache, cacheVariables, usersCaches } from "../../system/sandbox/caches.ts";
import { SANDBOX_VARIABLE } from "../../system/sandbox/command.ts";
import { rulesFile } from "../../system/sandbox/folder.ts";
import { Namespaces } from "../../system/sandbox/namespaces.ts";
import { tmpVariables, withOwnTmp } from "../../system/sandbox/own-tmp.ts";
import { provenSandbox } from "../../system/sandbox/probe.ts";
import { objectStores, type Places, rulesFor } from "../../worktrees/sandbox/rules.ts";
import { remoteServiceVariables } from "../../worktrees/sandbox/services.ts";
import { usualCredentialVariables } from "../../worktrees/sandbox/usual-credentials.ts";
import { denyingGitsCopies, type SandboxSite, surveySite } from "./sandbox-survey.ts";

/** One run's sandbox, which lasts through all of its attempts. */
export interface RunSandbox {
  /** For the agent's commands and file tools. It is decided at the first call, which must follow the set-up. */
  forAgent(): Confinement;
  /** For set-up and verify commands, which may write to the run's own worktree whatever its tools are. */
  forUsersCommands(worktree?: Worktree, command?: string): Confinement;
  /** For our own git commands. It does not depend on this process, so a later one can use it after a crash. */
  forGit(worktree: Worktree): Confinement;
  /** For the git commands that take a snapshot of the run's files, from which a child run's worktree starts. */
  forSnapshot(): Confinement;
  close(): Promise<unknown>;
}

/** Whose commands a sandbox confines: a run's, or those of a worktree that belongs to no run. */
export interface SandboxUser extends SandboxSite {
  /** The worktree, once it has been made. */
  worktree(): Worktree | undefined;
  /** Its task and commands. What they name in /tmp stays readable. */
  texts?: string[];
  /** Present if its commands may start runs. */
  methodsForShell?: Parameters<RpcServer["addMethods"]>[0];
}

export async function openSandbox(user: SandboxUser, asked: Sandbox, installation: Installation): Promise<RunSandbox> {
  const { projectDir, repository, mayEdit } = user;
  const [program, survey] = await Promise.all([provenSandbox(), surveySite(user, asked, installation)]);
  const { places, commonDir, gitFolders, inUse } = survey;
  const { folder } = places;
  const sandbox = await denyingGitsCopies(user, asked, gitFolders);
  if (process.platform === "darwin") warnOfUnhiddenCredentials(user, sandbox, places);

  // On Linux, a rule for a path that is missing protects nothing, so the rules are fixed as the run starts.
  const enforcedInPlace = (limits: Sandbox): AccessRule[] =>
    repository ? [] : rulesFor(limits, places, mayEdit).filter(({ path }) => existsSync(path));
  if (mayEdit && !repository) await writeFile(rulesFile(user.id), JSON.stringify(enforcedInPlace(sandbox)));
  const gitStores = commonDir ? objectStores(commonDir).filter(existsSync) : [];
  const snapshotRules = enforcedInPlace({ ...sandbox, allowWrite: gitStores, denyRead: [] });

  const caches = usersCaches([projectDir, repository?.root ?? projectDir]);
  const { overlaid, readOnly } = sortCaches(caches, sandbox, places);
  const server = await openServer(user, folder);
  const socket: AccessRule[] = server ? [{ path: realPath(server.path), access: "read" }] : [];
  const namespaces = await Namespaces.open({
    bwrap: program,
    folder,
    caches: overlaid,
    hasOwnNetwork: !sandbox.network,
  });
  const { launcher = [program], overlays = [] } = namespaces ?? {};
  const ownNetwork = namespaces ? "run" : "none";

  const withheld = withheldVariables(survey.credentialVariables, sandbox);
  const tmp = join(folder, "own/tmp");
  const env = {
    ...withheld,
    ...tmpVariables(tmp),
    ...(process.platform === "darwin" && tmpVariablesOfTools(tmp)),
    ...cacheVariables(readOnly, overlays, join(folder, "own")),
    [SANDBOX_VARIABLE]: server?.path ?? "on",
  };
  const passedValues = Object.entries(process.env).flatMap(([name, value = ""]) => (name in env ? [] : value));
  const mayNameTmp = [...passedValues, ...(user.texts ?? []), ...(sandbox.allowRead ?? [])];

  const confinementOf = (worktree: Worktree | undefined, mayEdit: boolean, command = ""): Confinement => {
    const confinement: Confinement = {
      launcher,
      sharesProcesses: !!namespaces,
      rules: [...rulesFor(sandbox, { ...places, worktree }, mayEdit), ...socket],
      overlays,
      network: sandbox.network ? "host" : ownNetwork,
      env,
    };
    return withOwnTmp(confinement, tmp, inUse, [...mayNameTmp, command]);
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
    forAgent() {
      ofAgent ??= confinementOf(user.worktree(), mayEdit);
      return ofAgent;
    },
    forUsersCommands: (worktree, command) =>
      confinementOf(worktree ?? user.worktree(), mayEdit || !!repository, command),
    forGit: (worktree) => ofGit(rulesFor({ ...sandbox, allowWrite: [], denyRead: [] }, { ...places, worktree }, true)),
    forSnapshot: () => user.worktree()?.sandbox ?? ofGit(snapshotRules),
    // What fails to close here holds no work, and ends with this process.
    close: () => Promise.allSettled([namespaces?.close(), server?.close()]),
  };
}

function warnOfUnhiddenCredentials(user: SandboxUser, sandbox: Sandbox, places: Places): void {
  for (const { path, substitute } of rulesFor({ ...sandbox, allowWrite: [] }, places, false))
    if (substitute)
      user.warn(`On macOS the sandbox cannot hide the credential in ${path}. Move it to a git credential helper.`);
}

/** The manager's socket would let a command start runs outside the sandbox, so the run gets one of its own. */
async function openServer({ methodsForShell }: SandboxUser, folder: string): Promise<RpcServer | undefined> {
  if (!methodsForShell) return undefined;
  const server = new RpcServer(folder);
  server.addMethods(methodsForShell);
  await server.open();
  return server;
}

function withheldVariables(ofProviders: string[], { allowEnv }: Sandbox): Confinement["env"] {
  const secrets = [...ofProviders, ...usualCredentialVariables(), ...remoteServiceVariables()].filter(
    (name) => !allowEnv?.includes(name),
  );
  return Object.fromEntries([...secrets, CONVERSATION, QUEUE_VARIABLE].map((name) => [name, null]));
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

/** Java and Nx ignore TMPDIR, and macOS cannot give a run a /tmp of its own. */
function tmpVariablesOfTools(tmp: string): Record<string, string> {
  const java = `${process.env.JAVA_TOOL_OPTIONS ?? ""} -Djava.io.tmpdir=${tmp}`.trim();
  return { JAVA_TOOL_OPTIONS: java, NX_SOCKET_DIR: tmp, NX_NATIVE_FILE_CACHE_DIRECTORY: tmp };
}
