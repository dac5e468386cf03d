// A small process that starts git for Pi. Starting a program forks the caller, which would pause Pi each time.
import { execa } from "execa";
import { serveCalls } from "./helper-process.ts";

export interface GitCall {
  args: string[];
  cwd: string;
  env: NodeJS.ProcessEnv;
  input: string;
}

export interface GitResult {
  exitCode: number | undefined;
  stdout: string;
  /** Git's complaint, or why it could not be started. */
  stderr: string;
}

// Or Windows would prefer a git.exe in the repository to the one on PATH.
process.env.NoDefaultCurrentDirectoryInExePath = "1";

// Execa ends the commands when this process exits.
export const connection: unknown = serveCalls<GitCall, GitResult>(async ({ args, ...options }, cancelSignal) => {
  const result = await execa("git", args, { ...options, extendEnv: false, cancelSignal, reject: false });
  return { exitCode: result.exitCode, stdout: result.stdout, stderr: result.stderr || (result.originalMessage ?? "") };
});
