import { existsSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import type { AccessRule, Confinement } from "../../../protocol/sandbox.ts";
import { selectedTools } from "../../config/selectors.ts";
import type { Checkout } from "../../domain/checkout.ts";
import type { Sandbox } from "../../domain/options.ts";
import { findCredentials } from "../../pi-adapter/credentials.ts";
import { CONVERSATION, QUEUE_VARIABLE } from "../../rpc/methods.ts";
import { makePrivate, RpcServer } from "../../rpc/server.ts";
import { accessTo } from "../../sandbox/access.ts";
import { type Cache, cacheVariables, usersCaches } from "../../sandbox/caches.ts";
import { SANDBOX_VARIABLE } from "../../sandbox/command.ts";
import { sandboxFolder } from "../../sandbox/folder.ts";
import { Namespaces } from "../../sandbox/namespaces.ts";
import { provenSandbox } from "../../sandbox/probe.ts";
import { ignore } from "../../shared/errors.ts";
import { isInside, realPath } from "../../shared/paths.ts";
import { adminDirectory } from "../../worktrees/environment.ts";
import { runFileTask } from "../../worktrees/files/client.ts";
import { Git } from "../../worktrees/git.ts";
import type { RunDependencies } from "../dependencies.ts";
import type { Run } from "../run.ts";
import { type Places, rulesFor } from "./rules.ts";

/** One run's sandbox, which lasts through all of its attempts. */
export interface RunSandbox {
  /** For the agent's commands and file tools. It is decided at the first call, which must follow the set-up. */
  forAgent(): Promise<Confinement>;
  /** For set-up and verify commands, which may write to the run's own worktree whatever its tools are. */
  forUsersCommands(checkout?: Checkout): Confinement;
  /** For our own git commands. It does not depend on this process, so a later one can use it after a crash. */
  forGit(checkout: Checkout): Promise<Confinement>;
  close(): Promise<unknown>;
}

export async function openSandbox(run: Run, sandbox: Sandbox, dependencies: RunDependencies): Promise<RunSandbox> {
  const { installation, delegation } = dependencies;
  const { projectDir } = run.plan.session;
  const [program, credentials, git, folder] = await Promise.all([
    provenSandbox(),
    findCredentials(installation, run.services.models),
    gitPlacesOf(projectDir),
    makeFolder(run.id),
  ]);
  const { agentDir, storageDir } = installation;
  const places: Places = {
    agentDir,
    storageDir,
    projectDir,
    git,
    folder,
    checkout: undefined,
    credentials: credentials.files,
  };

  if (run.plan.repository) await warnOfTrackedFiles(run, sandbox);

  const caches = usersCaches([projectDir, run.plan.repository?.root ?? projectDir]);
  const { overlaid, readOnly } = sortCaches(caches, sandbox, places);

  // The manager's socket would let a command start runs outside the sandbox, so the run gets one of its own.
  const server = run.depth < run.plan.settings.maxDepth ? new RpcServer(folder) : undefined;
  server?.addMethods(() => delegation.methodsForShell(run));
  await server?.open();
  const socket: AccessRule[] = server ? [{ path: realPath(server.path), access: "read" }] : [];
  const namespaces = await Namespaces.open({
    bwrap: program,
    folder,
    caches: overlaid,
    hasOwnNetwork: !sandbox.network,
  });
  const { launcher = [program], overlays = [] } = namespaces ?? {};

  const withheld = Object.fromEntries(
    [...credentials.variables, CONVERSATION, QUEUE_VARIABLE].map((name) => [name, null]),
  );
  const env = {
    ...withheld,
    ...Object.fromEntries(["TMPDIR", "TMP", "TEMP"].map((name) => [name, join(folder, "own/tmp")])),
    ...cacheVariables(readOnly, overlays, join(folder, "own")),
    [SANDBOX_VARIABLE]: server?.path ?? "on",
  };
  const confinementOf = (checkout: Checkout | undefined, mayEdit: boolean): Confinement => ({
    launcher,
    rules: [...rulesFor(sandbox, { ...places, checkout }, mayEdit), ...socket],
    overlays,
    network: sandbox.network ? "host" : namespaces ? "run" : "none",
    env,
  });
  const mayEdit = selectedTools(run.plan.session).some((tool) => tool === "edit" || tool === "write");
  let ofAgent: Promise<Confinement> | undefined;

  return {
    forAgent() {
      ofAgent ??= Promise.resolve(confinementOf(run.checkout, mayEdit)).then((own) => namespaces?.premount(own) ?? own);
      return ofAgent;
    },
    forUsersCommands: (checkout = run.checkout) => confinementOf(checkout, mayEdit || !!run.plan.repository),
    async forGit(checkout) {
      // Only a file that exists can be protected.
      await writeFile(join(adminDirectory(checkout), "config.worktree"), "", { flag: "a" });
      // Git must see the denied files, or it would take them for changed. It writes a large file straight to a pack.
      const packs = realPath(join(checkout.commonDir, "objects/pack"));
      const rules = rulesFor({ ...sandbox, allowWrite: [], denyRead: [] }, { ...places, checkout }, true);
      const kept = rules.filter(({ path }) => path !== packs);
      return {
        launcher: [program],
        rules: kept,
        overlays: [],
        network: sandbox.network ? "host" : "none",
        env: withheld,
      };
    },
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
  const lasting = [projectDir, storageDir, git?.commonDir ?? projectDir].map((path) => realPath(path));
  lasting.push(...rules.filter(({ access }) => access === "write").map(({ path }) => path));
  const canOverlay = (cache: string): boolean =>
    existsSync(cache) && accessTo(cache, rules) === "read" && !lasting.some((path) => isInside(cache, path));
  return {
    overlaid: [...new Set(caches.map(({ path }) => realPath(path)))].filter(canOverlay),
    readOnly: caches.filter(({ path }) => accessTo(realPath(path), rules) !== "write"),
  };
}

async function warnOfTrackedFiles(run: Run, { denyRead }: Sandbox): Promise<void> {
  const git = new Git(run.plan.session.projectDir);
  for (const path of denyRead.filter((path) => !path.startsWith("~"))) {
    if (!(await git.run(["ls-files", "--", `:(literal)${path}`]).catch(ignore))) continue;
    run.warn(
      `sandbox.denyRead names ${path}, which git tracks. The subagent can still read it from git, and its own commits may delete it or fail.`,
    );
  }
}

async function makeFolder(runId: string): Promise<string> {
  const folder = sandboxFolder(runId);
  await makePrivate(dirname(folder));
  // A resumed run has the same ID as before.
  if (existsSync(folder)) await runFileTask("removePath", folder);
  await mkdir(join(folder, "own/tmp"), { recursive: true });
  return realPath(folder);
}

async function gitPlacesOf(directory: string): Promise<Places["git"]> {
  const git = new Git(directory);
  const query = ["rev-parse", "--path-format=absolute", "--git-common-dir", "--show-toplevel"];
  // Our own git overrides `core.hooksPath`, so the user's value is the one before the last.
  const [found, hooks] = await Promise.all([
    git.run(query).catch(ignore),
    git.list(["config", "-z", "--type=path", "--get-all", "core.hooksPath"]).catch(ignore),
  ]);
  // Git may be missing, or refuse a repository that another user owns.
  const [commonDir = join(directory, ".git"), root = directory] = found?.split("\n") ?? [];
  if (!existsSync(join(commonDir, "HEAD"))) return undefined;
  return { commonDir, hooks: resolve(root, hooks?.at(-2) ?? join(commonDir, "hooks")) };
}
