// A small process that starts git for Pi. Starting a program forks the caller, which would pause Pi each time.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { createReadStream, createWriteStream } from "node:fs";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { onAbort } from "../shared/async.ts";
import { ignore, messageOf } from "../shared/errors.ts";
import { serveCalls } from "../system/processes/helper-process.ts";
import type { Command } from "../system/sandbox/command.ts";
import { encodePath } from "./file-names.ts";

export interface GitCall extends Command {
  input: string | { file: string };
  /** Takes the output in place of `stdout`. */
  outputFile?: string;
  /** With Latin-1 the output is exact: a character for each byte, and no line break removed. */
  encoding: "utf8" | "latin1";
}

export interface GitResult {
  exitCode: number | undefined;
  stdout: string;
  /** Git's error output or, if it has none, how it ended. */
  stderr: string;
}

// Without this variable, Windows would prefer a git.exe in the repository to the one on PATH.
process.env.NoDefaultCurrentDirectoryInExePath = "1";

const running = new Set<ChildProcess>();
process.on("exit", () => {
  for (const child of running) child.kill();
});

export const connection: unknown = serveCalls(runGit);

/** Uses `spawn` and not execa, whose overhead for each command is more than most of these commands take. */
async function runGit(call: GitCall, signal: AbortSignal): Promise<GitResult> {
  const { file, args, cwd, env, input, outputFile, encoding } = call;
  const child = spawn(file, args, { cwd, env, windowsHide: true });
  running.add(child);
  const forget = onAbort(signal, () => child.kill());
  try {
    await once(child, "spawn");
    // Git may end before it has read all its input. Its exit code then says what happened.
    child.stdin.on("error", ignore);
    if (typeof input === "string") child.stdin.end(encodePath(input));
    else pipeline(createReadStream(input.file), child.stdin).catch(ignore);
    const [output, errors, [exitCode, killedBy]] = await Promise.all([
      readOutput(child.stdout, outputFile),
      child.stderr.toArray(),
      once(child, "close"),
    ]);
    const stdout = output.toString(encoding);
    return {
      exitCode: exitCode ?? undefined,
      stdout: encoding === "utf8" ? stdout.replace(/\r?\n$/, "") : stdout,
      stderr: Buffer.concat(errors).toString().trimEnd() || `it ended with ${killedBy ?? `code ${exitCode}`}`,
    };
  } catch (error) {
    child.kill();
    return { exitCode: undefined, stdout: "", stderr: messageOf(error) };
  } finally {
    running.delete(child);
    forget();
  }
}

/** The result is empty if the output goes to a file. */
async function readOutput(stdout: Readable, file: string | undefined): Promise<Buffer> {
  if (!file) return Buffer.concat(await stdout.toArray());
  await pipeline(stdout, createWriteStream(file));
  return Buffer.alloc(0);
}
