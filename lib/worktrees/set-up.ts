// The last steps in making a worktree: the user's commands, and a check that nothing leads back to the user's code.

import { existsSync } from "node:fs";
import { open, readFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import type { Checkout } from "../domain/checkout.ts";
import { withoutPrompts } from "../processes/unattended.ts";
import { confine } from "../sandbox/command.ts";
import { SubagentError } from "../shared/errors.ts";
import { isInside } from "../shared/paths.ts";
import { RUN_MARKER } from "../shared/process-id.ts";
import { environmentIn } from "./environment.ts";
import { runFileTask } from "./files/client.ts";
import type { Git } from "./git.ts";
import { gitDirectory } from "./layout.ts";
import { installedEditsOf, type Populated, type Preparation } from "./populate.ts";
import { currentFiles } from "./snapshot.ts";

const OUTPUT_SHOWN = 1000;

/** Runs the set-up. Resolves to the trees before and after it, or undefined if it cannot have changed anything. */
export async function setUp(
  git: Git,
  checkout: Checkout,
  populated: Populated,
  preparation: Preparation,
): Promise<Checkout["setUp"]> {
  const { setup, slot, signal } = preparation;
  const hasCommands = !!(setup.install ?? setup.command);
  // Redirect links before the commands as well as after, or a command could write to the user's files through one.
  // Copies of ignored files were already redirected when they were made.
  const isRedirected = populated.mayLeadBack && (await redirectToWorktree(checkout, signal));
  if (!hasCommands && !isRedirected) return void refuseInheritedPackages(checkout);
  const before = await git.run(["rev-parse", "HEAD^{tree}"]);
  if (setup.install && !slot.installed) await install(git, checkout, before, populated, preparation);
  if (setup.command) await runCommand("command", checkout, preparation);
  if (hasCommands) await redirectToWorktree(checkout, signal);
  refuseInheritedPackages(checkout);
  const { tree: after, repositories } = await currentFiles(git);
  return { before, after, repositories };
}

/** Redirects whatever leads from a worktree to the user's code, or rejects. Resolves to whether it changed anything. */
export async function redirectToWorktree(checkout: Checkout, signal?: AbortSignal): Promise<boolean> {
  const { path: root, redirects } = checkout;
  return !!redirects && runFileTask("redirectLinks", { root, redirects }, signal);
}

/** Node looks for a package in every directory above, so a worktree inside the checkout would get the user's. */
function refuseInheritedPackages({ path, redirects = [] }: Checkout): void {
  const outer = redirects.find(
    ({ from, to }) => to === path && isInside(from, path) && existsSync(join(from, "node_modules")),
  );
  if (!outer || existsSync(join(path, "node_modules"))) return;
  throw new SubagentError(
    "WORKTREE_FAILED",
    `The worktree lies inside ${outer.from} and has no node_modules, so its tests would run your checkout's code. Name node_modules in worktreeSetup.copy, or move Pi's agent directory out of the project.`,
  );
}

async function install(
  git: Git,
  checkout: Checkout,
  before: string,
  { tracked, installKey, refresh }: Populated,
  preparation: Preparation,
): Promise<void> {
  const { slot, signal } = preparation;
  await runCommand("install", checkout, preparation);

  // If the command initialised submodules, its result cannot be reused: their repositories are deleted with this run's
  // git directory.
  if (existsSync(join(gitDirectory(checkout), "modules"))) return;
  await runFileTask("saveInstalledFiles", { slot: slot.path, root: checkout.path, tracked }, signal);
  const { tree: after } = await currentFiles(git);
  if (after !== before) await git.writePatch(before, after, installedEditsOf(slot));
  await refresh();
  slot.installed = installKey;
}

async function runCommand(
  key: "install" | "command",
  checkout: Checkout,
  { runId, logFolder, setup, sandbox, signal }: Preparation,
): Promise<void> {
  const cwd = checkout.path;
  const logPath = join(logFolder, key === "install" ? "install.log" : "set-up.log");
  const own = { [RUN_MARKER]: runId, PI_SUBAGENT_CHECKOUT: checkout.source ?? checkout.root };
  const [command, env] = [setup[key] as string, { ...withoutPrompts(environmentIn(checkout)), ...own }];
  const confined =
    sandbox && confine({ file: "/bin/sh", args: ["-c", command], cwd, env }, sandbox.forUsersCommands(checkout));
  // Output goes to a file, because a server that the command starts would hold a pipe open.
  const log = await open(logPath, "w", 0o600);
  const result = await execa(confined?.file ?? command, confined?.args, {
    shell: !confined,
    // A command that kept Pi's terminal could type into it.
    detached: !!confined,
    cwd,
    env: confined?.env ?? env,
    extendEnv: false,
    stdio: ["ignore", log.fd as 1, log.fd as 2],
    cancelSignal: signal,
    forceKillAfterDelay: 500,
    reject: false,
  }).finally(() => log.close());
  if (!result.failed) return;
  const output = (await readFile(logPath, "utf8")).slice(-OUTPUT_SHOWN).trim();
  const place = key === "install" ? "--install or pi-subagent-pool.json" : "pi-subagent-pool.json";
  throw new SubagentError(
    "WORKTREE_FAILED",
    `worktreeSetup.${key} failed. ${confined ? `In the sandbox, this exited with code ${result.exitCode}: ${command}` : result.shortMessage}\n${output}\nCorrect it in ${place}.`,
  );
}
