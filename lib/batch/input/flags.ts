// The flags of a batch, which the shell's `subagents batch` and Pi's `/subagents batch` share.

import { type Command, InvalidArgumentError } from "commander";
import type { RunRequest } from "../../domain/request.ts";
import { splitGlobs } from "../../shared/input/globs.ts";
import { invalid } from "../../shared/input/issues.ts";
import { QUEUE_VARIABLE } from "../../system/rpc/methods.ts";
import type { BatchSettings } from "../task.ts";

type OneText = "prompt" | "key" | "delimiter" | "each" | "outputSchema" | "out" | "csv";
export type BatchFlags = Partial<Record<OneText, string>> &
  Omit<RunRequest, OneText> &
  Omit<BatchSettings, "name" | "maxCostUsd" | "streaming" | "queue"> & {
    queue?: string | boolean;
    maxCost?: number;
    dryRun?: boolean;
    lines?: boolean;
    partial?: boolean;
    group?: number;
  };

export function withBatchFlags(command: Command): Command {
  command
    .description("Run many tasks. The same command resumes a batch that was cut short.")
    .argument("<file>", "JSON Lines of tasks, or with --prompt rows of CSV, JSON or text; - is standard input")
    .optionsGroup("The batch:")
    .option("--out <file>", "write one JSON line for each task here")
    .option("--csv <file>", "also write the rows and their results here, for a spreadsheet")
    .option("--concurrency <n>", "tasks at once, up to 1024 (default: 8)", number)
    .option("--runs-per-worker <n>", "tasks that share a worker (default: enough for 16 workers)", number)
    .option("--max-cost <usd>", "cap on the whole batch's cost", number)
    .option("--max-tokens <n>", "cap on its tokens, for a model with no price", number)
    .option("--queue [url]", `run the tasks on that server's worker nodes (default: $${QUEUE_VARIABLE}, if it is set)`)
    .option("--no-queue", "run them here")
    .option(
      "--retry-failed",
      "run the failed and discarded tasks again, and keep the rest even if --prompt has changed",
    )
    .option("--only <keys...>", "run just these tasks, again if they have finished")
    .option("--keep-going", "do not halt when the first tasks fail the verify command as an untouched worktree does")
    .option("--fresh", "run every task again, and overwrite --out and --csv")
    .option("--sample <n>", "run only n tasks, drawn at random, and project the whole batch's cost", number)
    .option("--dry-run", "check the input and stop")
    .optionsGroup(
      "Rows, where {{name}} or {{a.dotted.path}} stands for a part of one, also in --label, --worktree, --model, --role, --verify and --scope:",
    )
    .option("--prompt <template>", "each row's prompt, such as 'Review {{path}}'")
    .option("--key <template>", "each row's key (default: the key column, else its position)")
    .option("--lines", "each line of text is a row: {{line}}")
    .option("--each <path>", "a task for each element of this list in a row: {{item}}", nonBlank)
    .option("--group <n>", "a task for each n rows: {{rows}}", number)
    .option("--partial", "accept the results of an earlier stage that has not finished")
    .option("--delimiter <character>", "a CSV's separator, if it is not found by itself")
    .optionsGroup("Defaults for every task:");
  return withRunFlags(command);
}

export function withRunFlags(command: Command): Command {
  command
    .option("--model <model>", "provider/model[:thinking] or an alias (default: Pi's)")
    .option(
      "--best-of <n>",
      "make n attempts in separate worktrees, and keep the smallest change that passes --verify",
      number,
    )
    .option("--models <a,b>", "the models that those attempts take in turn", list)
    .option("--role <name>", "a role")
    .option("--label <text>", "a name to show (in a batch, default: the key or the row)")
    .option("--worktree <name>", "work in a Git worktree")
    .option("--tools <patterns>", "selector, such as '!*,read'", list)
    .option("--skills <patterns>", "selector", list)
    .option("--extensions <patterns>", "selector", list)
    .option("--context-files <scopes>", "any of global,project,cwd; '' for none", list)
    .option("--output-schema <file>", "a JSON Schema, as a file or inline")
    .option("--retries <n>", "extra attempts after a failure", number)
    .option("--timeout-ms <ms>", "time limit for each attempt", number);
  return withVerifyFlags(command);
}

export function withVerifyFlags(command: Command): Command {
  return command
    .option("--verify <command>", "a shell command that must pass before a run completes", nonBlank)
    .option("--verify-rounds <n>", "times that its failure goes back to the model (default: 2)", number)
    .option("--verify-timeout-ms <ms>", "time limit for the command (default: ten minutes)", number)
    .option("--scope <globs>", "the files that it may change in its worktree, such as 'src/**,!*.lock'", list)
    .option("--sandbox", "have the operating system limit what its commands can write and read")
    .option("--install <command>", "a shell command that runs once in each pooled worktree", nonBlank);
}

/** Resolves the queue's URL from `--queue` or the environment. Throws if the flag is given and neither has one. */
export function queueOf(flag: BatchFlags["queue"]): BatchSettings["queue"] {
  if (flag === false) return false;
  const url = (typeof flag === "string" ? flag : process.env[QUEUE_VARIABLE])?.trim();
  if (url || flag === undefined) return url || undefined;
  throw invalid(`--queue needs a URL, such as redis://host:6379. Give one, or set ${QUEUE_VARIABLE}`);
}

/** Strips Redis credentials from Commander's errors, which quote any unexpected argument. */
export function outputError(text: string, write: (text: string) => void): void {
  write(text.replace(/(rediss?:\/\/)\S*@/g, "$1"));
}

/** Rejects a blank value, so that an unset variable in a script cannot silently disable the verify command. */
export function nonBlank(text: string): string {
  if (text.trim() === "") throw new InvalidArgumentError("It must not be blank.");
  return text;
}

export function number(text: string): number {
  if (text.trim() === "" || !Number.isFinite(Number(text)))
    throw new InvalidArgumentError("It must be a number, such as 8 or 2.5.");
  return Number(text);
}

/** The flag may also be repeated. */
export function list(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...splitGlobs(text)];
}
