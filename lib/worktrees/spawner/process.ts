// A small process that starts git for Pi. Starting a program forks the caller, which would pause Pi each time.
import { execa } from "execa";
import { connect, ipcPort } from "../../../protocol/endpoints.ts";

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

export interface GitSpawner {
  run(id: number, call: GitCall): Promise<GitResult>;
  cancel(id: number): Promise<void>;
}

// Or Windows would prefer a git.exe in the repository to the one on PATH.
process.env.NoDefaultCurrentDirectoryInExePath = "1";

const running = new Map<number, AbortController>();

const runner: GitSpawner = {
  async run(id, { args, ...options }) {
    const controller = new AbortController();
    running.set(id, controller);
    const result = await execa("git", args, {
      ...options,
      extendEnv: false,
      cancelSignal: controller.signal,
      reject: false,
    });
    running.delete(id);
    return {
      exitCode: result.exitCode,
      stdout: result.stdout,
      stderr: result.stderr || (result.originalMessage ?? ""),
    };
  },
  cancel: async (id) => running.get(id)?.abort(),
};

// Execa ends the commands when this process exits.
process.on("disconnect", () => process.exit());
export const link: unknown = connect(ipcPort(process), runner);
