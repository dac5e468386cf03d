// Runs `subagents` commands in processes that stay alive between them. A cold batch spends four seconds on loading Pi
// and booting a worker, and a tenth of that on its work.

import { type ChildProcess, fork } from "node:child_process";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PassThrough, type Readable } from "node:stream";

export interface Invocation {
  args: string[];
  cwd: string;
  env: NodeJS.ProcessEnv;
  input: string | Uint8Array;
}

export type Report = { stream: "stdout" | "stderr"; chunk: Uint8Array } | { exitCode: number };

export interface Ended {
  exitCode?: number;
  signal?: string;
  stdout: string;
  stderr: string;
}

/** The part of execa's subprocess that tests use. */
export interface Command extends Promise<Ended> {
  pid?: number;
  stdout: Readable;
  stderr: Readable;
  kill(signal: NodeJS.Signals): unknown;
}

const idle: ChildProcess[] = [];

/** The command has the process to itself until it ends, so signals and kills are real. */
export function runWarm(invocation: Invocation): Command {
  const host = idle.pop() ?? startHost();
  const streams = { stdout: new PassThrough(), stderr: new PassThrough() };
  const chunks = { stdout: [] as Uint8Array[], stderr: [] as Uint8Array[] };
  const textOf = (stream: "stdout" | "stderr"): string => Buffer.concat(chunks[stream]).toString().replace(/\n$/, "");
  const { promise, resolve } = Promise.withResolvers<Ended>();
  let hasEnded = false;

  const end = (ending: Pick<Ended, "exitCode" | "signal">): void => {
    hasEnded = true;
    host.off("message", onReport).off("close", onDeath);
    streams.stdout.end();
    streams.stderr.end();
    resolve({ ...ending, stdout: textOf("stdout"), stderr: textOf("stderr") });
  };
  const onDeath = (exitCode: number | null, signal: string | null): void =>
    end({ exitCode: exitCode ?? undefined, signal: signal ?? undefined });
  const onReport = (report: Report): void => {
    if ("stream" in report) {
      chunks[report.stream].push(report.chunk);
      streams[report.stream].write(report.chunk);
      return;
    }
    end(report);
    host.unref();
    host.channel?.unref();
    idle.push(host);
  };

  host.ref();
  host.channel?.ref();
  host.on("message", onReport).on("close", onDeath).send(invocation);
  return Object.assign(promise, streams, {
    pid: host.pid,
    kill: (signal: NodeJS.Signals) => !hasEnded && host.kill(signal),
  });
}

function startHost(): ChildProcess {
  const host = fork(join(import.meta.dirname, "warm-host.js"), {
    cwd: tmpdir(),
    env: { PATH: process.env.PATH },
    execArgv: [],
    stdio: ["ignore", "ignore", "inherit", "ipc"],
    serialization: "advanced",
  });
  return host.once("exit", () => {
    if (idle.includes(host)) throw new Error("A warm host died of something that an earlier command left running.");
  });
}
