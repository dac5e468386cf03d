// A small process that starts git for Pi. Starting a program forks the caller, which would pause Pi each time.

import { type ChildProcess, execFile } from "node:child_process";
import { createReadStream } from "node:fs";
import { pipeline } from "node:stream";
import type { Command } from "../sandbox/command.ts";
import { onAbort } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";
import { encodePath } from "./file-names.ts";
import { serveCalls } from "./helper-process.ts";

export interface GitCall extends Command {
  input: string | { file: string };
  /** With Latin-1 the output is exact: a character for each byte, and no line break removed. */
  encoding: "utf8" | "latin1";
}

export interface GitResult {
  exitCode: number | undefined;
  stdout: string;
  /** Git's error output, or the reason why git could not be started. */
  stderr: string;
}

// Without this variable, Windows would prefer a git.exe in the repository to the one on PATH.
process.env.NoDefaultCurrentDirectoryInExePath = "1";

const running = new Set<ChildProcess>();
process.on("exit", () => {
  for (const child of running) child.kill();
});

export const connection: unknown = serveCalls(runGit);

/** Uses `execFile` and not execa, whose overhead for each command is more than most of these commands take. */
function runGit({ file, args, cwd, env, input, encoding }: GitCall, signal: AbortSignal): Promise<GitResult> {
  return new Promise((resolve) => {
    const child = execFile(
      file,
      args,
      { cwd, env, encoding, maxBuffer: Infinity, windowsHide: true },
      (error, stdout, stderr) => {
        running.delete(child);
        forget();
        const exitCode = error ? (typeof error.code === "number" ? error.code : undefined) : 0;
        resolve({
          exitCode,
          stdout: encoding === "utf8" ? stdout.replace(/\r?\n$/, "") : stdout,
          stderr: stderr.trimEnd() || (error?.message ?? ""),
        });
      },
    );
    running.add(child);
    const forget = onAbort(signal, () => child.kill());
    const stdin = child.stdin?.on("error", ignore);
    if (typeof input === "string") stdin?.end(encodePath(input));
    else if (stdin) pipeline(createReadStream(input.file), stdin, ignore);
  });
}
