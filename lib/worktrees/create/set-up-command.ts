import { open, readFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import type { Confinement } from "../../../protocol/sandbox.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import type { WorktreeSetup } from "../../domain/options.ts";
import { SubagentError } from "../../shared/errors.ts";
import { RUN_MARKER } from "../../shared/process-id.ts";
import { outputTail } from "../../shared/text/output.ts";
import type { PiShell } from "../../system/processes/shell.ts";
import { withoutPrompts } from "../../system/processes/unattended.ts";
import { HOW_TO_ALLOW } from "../../system/sandbox/access.ts";
import { environmentIn } from "../environment.ts";
import { maskFile } from "../guards/credentials.ts";

/** A shell's exit code for a program that it cannot find. */
const NOT_FOUND = 127;
const USERS_COMMANDS = {
  install: { log: "install.log", givenIn: "--install or pi-subagent-pool.json" },
  command: { log: "set-up.log", givenIn: "pi-subagent-pool.json" },
};

/** What it takes to run a command that prepares a worktree. */
export interface CommandContext {
  runId: string;
  /** Where the commands' output is written. */
  logFolder: string;
  setup: WorktreeSetup;
  /** Called only if there is a command, since it throws if there is no shell. */
  shell(): PiShell;
  sandbox?: { forUsersCommands(worktree: Worktree, command?: string): Confinement };
  isTrusted: boolean;
  /** Whether the worktree's code runs unchecked anyway. Only then may we install from a manifest that a model wrote. */
  mayRunCode: boolean;
  /** Makes it an error that changed dependencies cannot be installed. A subagent could still install them itself. */
  mustInstall?: boolean;
  signal: AbortSignal;
  warn(text: string): void;
}

interface Failure {
  text: string;
  isProgramMissing: boolean;
}

export class CommandFailed extends SubagentError {
  readonly isProgramMissing: boolean;

  constructor(summary: string, { text, isProgramMissing }: Failure, remedy: string) {
    super("WORKTREE_FAILED", `${summary} ${text}\n${remedy}`);
    this.isProgramMissing = isProgramMissing;
  }
}

/** Runs one of the commands of `worktreeSetup`, if the user has given it. */
export async function runUsersCommand(
  key: "install" | "command",
  worktree: Worktree,
  context: CommandContext,
): Promise<void> {
  const command = context.setup[key];
  if (!command) return;
  const { log, givenIn } = USERS_COMMANDS[key];
  const failure = await runCommand({ command, directory: ".", log }, worktree, context);
  if (failure) throw new CommandFailed(`worktreeSetup.${key} failed.`, failure, `Correct it in ${givenIn}.`);
}

/** Runs a command in Pi's shell and the run's sandbox. What it starts in the background lasts until the run ends. */
export async function runCommand(
  { command, directory, log }: { command: string; directory: string; log: string },
  worktree: Worktree,
  { runId, logFolder, shell, sandbox, signal }: CommandContext,
): Promise<Failure | undefined> {
  const logPath = join(logFolder, log);
  const own = { [RUN_MARKER]: runId, PI_SUBAGENT_CHECKOUT: worktree.source ?? worktree.root };
  const { file, args, cwd, env, input } = shell().processFor({
    command,
    cwd: join(worktree.path, directory),
    env: { ...withoutPrompts(environmentIn(worktree)), ...own },
    sandbox: sandbox?.forUsersCommands(worktree, command),
  });
  // Output goes to a file, because a server that the command starts would hold a pipe open.
  const logFile = await open(logPath, "w", 0o600);
  const result = await execa(file, args, {
    // A command that kept Pi's terminal could type into it.
    detached: !!sandbox,
    cwd,
    env,
    extendEnv: false,
    stdio: [input === undefined ? "ignore" : Buffer.from(input), logFile.fd as 1, logFile.fd as 2],
    cancelSignal: signal,
    forceKillAfterDelay: 500,
    reject: false,
  }).finally(() => logFile.close());
  await maskFile(logPath);
  signal.throwIfAborted();
  if (!result.failed) return undefined;
  const output = outputTail(await readFile(logPath, "utf8"));
  const ending = result.exitCode === undefined ? (result.signal ?? result.code) : `exit code ${result.exitCode}`;
  const account = `ended with ${ending}: ${command}\n${output}`;
  return {
    text: sandbox ? `In the sandbox, this ${account}\n${HOW_TO_ALLOW}` : `This ${account}`,
    isProgramMissing: result.exitCode === NOT_FOUND,
  };
}
