import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { Job } from "../../../protocol/job.ts";
import { confined } from "../../containment/sandbox.ts";

const MOST_MEGABYTES = 16;
const TIMEOUT_SECONDS = 60;
const EMPTY = "PI_SUBAGENTS_EMPTY";
/** By default, `git diff` rewrites the index and starts the file system monitor. */
const OPTIONS = ["--no-pager", "--no-optional-locks", "-c", "diff.autoRefreshIndex=false", "-c", "core.fsmonitor="];
const ENVIRONMENT = {
  [EMPTY]: "",
  // A partial clone would fetch the objects that it lacks.
  GIT_ALLOW_PROTOCOL: "none",
  GIT_NO_LAZY_FETCH: "1",
  GIT_LITERAL_PATHSPECS: "0",
};

export const HIDDEN_HISTORY = " The sandbox hides git's history if it holds a file that you may not read.";

/** Resolves to the command's output, which is empty if git found nothing and did not complain. */
export type ReadOnlyGit = (...args: string[]) => Promise<string>;

/** Git in the run's directory and sandbox, without the filters that it would run on each changed file. */
export async function readOnlyGit(job: Job, signal: AbortSignal | undefined): Promise<ReadOnlyGit> {
  const keys = await runGit(["config", "-z", "--name-only", "--get-regexp", "^filter\\."], job, signal);
  // Unlike `-c`, this takes a key that has "=" in it.
  const noFilters = keys.split("\0").flatMap((key) => (key ? `--config-env=${key}=${EMPTY}` : []));
  return (...args) => runGit([...noFilters, ...args], job, signal);
}

async function runGit(args: string[], { cwd, sandbox }: Job, signal: AbortSignal | undefined): Promise<string> {
  const limits = { maxBuffer: MOST_MEGABYTES * 2 ** 20, timeout: TIMEOUT_SECONDS * 1000, signal };
  const options = { cwd, env: { ...process.env, ...ENVIRONMENT }, ...limits };
  try {
    return (await confined(sandbox?.agent, () => promisify(execFile)("git", [...OPTIONS, ...args], options))).stdout;
  } catch (cause) {
    const { code, killed, stderr, message } = cause as Error & { code?: unknown; killed?: boolean; stderr?: string };
    if (code === 1 && !stderr) return "";
    if (killed || code === "ERR_CHILD_PROCESS_STDIO_MAXBUFFER")
      throw new Error(`That takes over ${MOST_MEGABYTES} MB or ${TIMEOUT_SECONDS} s. Add :PATH to see a part.`, {
        cause,
      });
    throw new Error(`git failed: ${(stderr || message).trim().slice(0, 1000)}${sandbox ? HIDDEN_HISTORY : ""}`, {
      cause,
    });
  }
}
