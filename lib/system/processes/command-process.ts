// A small process that runs the user's commands for Pi, which neither a fork nor a flood of output may pause.

import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { after, onAbort, within } from "../../shared/async.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { addSecrets } from "../../shared/text/secrets.ts";
import { TruncatedOutput } from "../../shared/text/truncated-output.ts";
import type { Command } from "../sandbox/command.ts";
import type { CommandEnding } from "../sandbox/command-result.ts";
import { serveCalls } from "./helper-process.ts";
import { windowsProgram } from "./search-path.ts";

/** How long to wait for the last output. A process that has left the command's group may hold the pipes for ever. */
const DRAIN_MS = 500;

export interface CommandCall extends Command {
  input: string | undefined;
  timeoutMs: number;
  /** The credentials to mask in the output. */
  secrets: string[];
}

export interface CommandReply {
  ending: CommandEnding;
  output: string;
}

const running = new Set<ChildProcess>();
process.on("exit", () => {
  for (const child of running) killGroup(child);
});

export const connection: unknown = serveCalls(runCommand);

async function runCommand(call: CommandCall, signal: AbortSignal): Promise<CommandReply> {
  addSecrets(call.secrets);
  const output = new TruncatedOutput();
  const ending = await runToExit(call, output, signal).catch(
    (error): CommandEnding => ({ type: "notRun", reason: messageOf(error) }),
  );
  return { ending, output: output.toString() };
}

async function runToExit(call: CommandCall, output: TruncatedOutput, signal: AbortSignal): Promise<CommandEnding> {
  const { file, args, cwd, env, input, timeoutMs } = call;
  const child = spawn(file, args, {
    cwd,
    env,
    stdio: [input === undefined ? "ignore" : "pipe", "pipe", "pipe"],
    detached: process.platform !== "win32",
    windowsHide: true,
  });
  await once(child, "spawn");
  running.add(child);
  child.stdin?.on("error", ignore).end(input);
  for (const stream of [child.stdout, child.stderr]) stream?.on("data", (chunk: Buffer) => output.add(chunk));
  const closed = once(child, "close");

  let hasTimedOut = false;
  const cancelTimer = after(timeoutMs, () => {
    hasTimedOut = true;
    killGroup(child);
  });
  const forget = onAbort(signal, () => killGroup(child));
  const [code, killedBy] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
  cancelTimer();
  forget();
  // Windows has no groups, and may already have given the ID to another process.
  if (process.platform !== "win32") killGroup(child);
  running.delete(child);

  await within(DRAIN_MS, closed);
  for (const stream of [child.stdout, child.stderr]) stream?.destroy();
  if (hasTimedOut) return { type: "timedOut", timeoutMs };
  return { type: "exited", code: code ?? 128 + constants.signals[killedBy] };
}

function killGroup({ pid }: ChildProcess): void {
  if (process.platform === "win32") {
    spawnSync(windowsProgram("taskkill.exe"), ["/F", "/T", "/PID", `${pid}`], { windowsHide: true });
    return;
  }
  try {
    process.kill(-(pid as number), "SIGKILL");
  } catch {
    // The whole group has ended.
  }
}
