import { readFileSync } from "node:fs";
import { Command, CommanderError } from "commander";
import {
  nonBlank,
  number,
  outputError,
  withBatchFlags,
  withRunFlags,
  withVerifyFlags,
} from "../../batch/input/flags.ts";
import { packageFile } from "../../package-files.ts";
import { failureOf, ignore, messageOf, SubagentError } from "../../shared/errors.ts";
import { QUEUE_VARIABLE } from "../../system/rpc/methods.ts";
import { EXIT, Shell } from "./shell.ts";

/** Resolves to the exit code. */
export async function main(argv: string[]): Promise<number> {
  const shell = new Shell();
  try {
    await programFor(shell).parseAsync(argv);
    return shell.exitCode;
  } catch (error) {
    if (error instanceof CommanderError && error.exitCode === 0) return EXIT.ok;
    if (argv.includes("--json")) await printRefusal(shell, error).catch(ignore);
    if (error instanceof CommanderError) return EXIT.usage;
    if ((error as NodeJS.ErrnoException).code === "EPIPE") return shell.exitCode;
    shell.say(error instanceof SubagentError ? error.message : messageOf(error));
    return (
      shell.exitCode || (error instanceof SubagentError && error.code !== "INTERNAL_ERROR" ? EXIT.usage : EXIT.failed)
    );
  } finally {
    await shell.close();
    await shell.write("").catch(ignore);
  }
}

/** `refused` tells this from the outcome of a run that failed, which has an `error` too. */
function printRefusal(shell: Shell, thrown: unknown): Promise<void> {
  let error = failureOf(thrown, "INTERNAL_ERROR");
  if (thrown instanceof CommanderError)
    outputError(thrown.message, (message) => {
      error = { code: "INVALID_METADATA", message };
    });
  return shell.print({ refused: `${error.code}: ${error.message}`, error }, String, { json: true });
}

/** Each command is imported when it runs, so that the quick ones do not wait for the code of the others. */
function programFor(shell: Shell): Command {
  const { description, version } = JSON.parse(readFileSync(packageFile("package.json"), "utf8"));
  const program = new Command("subagents").description(description).version(version).exitOverride();
  program.configureOutput({ writeOut: (text) => void shell.write(text).catch(ignore), outputError });
  const command = (name: string, text: string): Command =>
    program.command(name).description(text).option("--json", "print JSON");
  const onRun = (name: string, text: string): Command =>
    command(name, text).argument("<id>", "a run's ID, or the start of it");
  const onRuns = (name: string, text: string): Command =>
    command(name, text)
      .argument("[ids...]", "runs' IDs, or the starts of them")
      .option("--from <results>", "the runs of a batch's results, in its input's order; - is standard input");
  const onChanges = (name: string, text: string): Command =>
    onRuns(name, text).option("--dry-run", "only say what would happen");
  const withTrust = (target: Command): Command =>
    target
      .option("--approve", "trust this project's settings, roles and extensions")
      .option("--no-approve", "do not trust them (default: as Pi has it)");

  withBatchFlags(withTrust(program.command("batch"))).action(async (file, flags) =>
    (await import("./commands/batch.ts")).batch(shell, file, flags),
  );
  withTrust(program.command("worker"))
    .description("Make this machine a worker node, which runs the tasks of this repository's batches from a queue.")
    .option("--queue [url]", `the Valkey or Redis server (default: $${QUEUE_VARIABLE})`)
    .option("--concurrency <n>", "tasks at once on this machine (default: 8)", number)
    .option("--runs-per-worker <n>", "tasks that share a thread (default: enough for 16 threads)", number)
    .option("--sandbox", "run every task's commands in the sandbox, whatever its batch asks for")
    .action(async (flags) => (await import("./commands/node.ts")).worker(shell, flags));
  withRunFlags(withTrust(command("run", "Run one subagent, and print its answer.")))
    .argument("<prompt>", "the task; - is standard input")
    .option("--max-cost <usd>", "cap on its cost", number)
    .option("--detach", "print the ID and return, while the run goes on")
    .hook("preAction", async (command) => (await import("./trust.ts")).warnIfUntrusted(shell, command.opts().approve))
    .action(async (prompt, flags) => (await import("./commands/launch.ts")).run(shell, prompt, flags));
  withVerifyFlags(withTrust(onRun("continue", "Go on from a task's last turn, and print the answer.")))
    .argument("[message]", "what to do next (default: finish the task); - is standard input")
    .option("--model <model>", "go on with this model (default: the one that the run used)")
    .option("--max-cost <usd>", "cap on its cost", number)
    .option("--detach", "print the new ID and return, while the run goes on")
    .action(async (id, message, flags) =>
      (await import("./commands/launch.ts")).continueRun(shell, id, message, flags),
    );
  onRun("steer", "Send a message to a running run.")
    .argument("<message>")
    .action(async (id, message, flags) => (await import("./commands/control.ts")).steer(shell, id, message, flags));
  command("stop", "Stop runs.")
    .argument("<ids...>")
    .action(async (ids, flags) => (await import("./commands/control.ts")).stop(shell, ids, flags));
  command("wait", "Wait for runs to settle, and print them.")
    .argument("<ids...>")
    .option("--any", "return at the first")
    .option("--timeout-ms <ms>", "give up after this long", number)
    .action(async (ids, flags) => (await import("./commands/control.ts")).wait(shell, ids, flags));
  command("list", "List the runs, oldest first.")
    .option("--state <state>", "running, completed, failed or stopped")
    .option("--here", "those in this directory or below it")
    .option("--batch <results>", "those of a batch, by its results file or its ID")
    .option("--limit <n>", "only the newest n", number)
    .action(async (flags) => (await import("./commands/runs.ts")).list(shell, flags));
  onRun("show", "Show a run and its result.").action(async (id, flags) =>
    (await import("./commands/runs.ts")).show(shell, id, flags),
  );
  onRun("transcript", "Print a run's messages and tool calls.")
    .option("--follow", "go on until the run settles; with --json, one message a line")
    .action(async (id, flags) => (await import("./commands/runs.ts")).transcript(shell, id, flags));
  onRuns("diff", "Print runs' changes.")
    .option("--stat", "only the files, with their added and removed lines")
    .action(async (ids, flags) => (await import("./commands/diff.ts")).diff(shell, ids, flags));
  command("report", "Say what a batch cost, why tasks failed, and what needs a look. It may still be running.")
    .argument("<results>", "the batch's results file")
    .option("--html <file>", "write one page with every task's answer, diff and transcript")
    .action(async (file, flags) => (await import("./commands/report.ts")).report(shell, file, flags));
  onChanges(
    "apply",
    "Merge runs' changes, test the result, and write it to your files. Of several, only those that completed.",
  )
    .option("--verify <command>", "the command that the merged result must pass (default: the runs' own)", nonBlank)
    .option("--no-verify", "do not test it")
    .option("--install <command>", "the command that installs its dependencies (default: the runs' own)", nonBlank)
    .option("--include-flagged", "with --from, also apply the runs whose changes may weaken the check")
    .option("--repair", "have each run that conflicts or breaks the result correct its changes")
    .option("--max-cost <usd>", "cap on the repairs' cost (default: what is left under the batch's cap)", number)
    .option("--concurrency <n>", "repairs at once (default: as many as the batch ran)", number)
    .option("--branch <name>", "commit each run to this new or existing branch, and leave your files alone", nonBlank)
    .option("--message <template>", "with --branch, each commit's message; {{name}} is from the task's row", nonBlank)
    .option("--into <directory>", "another clone or worktree (default: the one that the runs started from)", nonBlank)
    .option("--delete-branches", "delete the branch of each run that is applied, and of the attempts that it replaced")
    .action(async (ids, flags) => (await import("./commands/changes.ts")).change(shell, "apply", ids, flags));
  onChanges("discard", "Delete runs' changes. Until the runs are pruned, undo brings them back.").action(
    async (ids, flags) => (await import("./commands/changes.ts")).change(shell, "discard", ids, flags),
  );
  onChanges("undo", "Reverse an apply and keep your later edits, or bring back discarded changes.")
    .option(
      "--into <directory>",
      "the checkout to undo it in (default: this one, or else the last applied to)",
      nonBlank,
    )
    .action(async (ids, flags) => (await import("./commands/changes.ts")).change(shell, "undo", ids, flags));
  command("release", "Take over from a process that cannot be proved dead, such as one in a container that has gone.")
    .argument("<id>", "the ID of one of its runs or batches, or the start of it")
    .action(async (id, flags) => (await import("./commands/runs.ts")).release(shell, id, flags));
  command("prune", "Delete old runs, but no live run or unapplied changes.")
    .option("--older-than-days <n>", "those that finished longer ago", number)
    .option("--keep <n>", "all but the newest n", number)
    .option("--dry-run", "only say what would go")
    .action(async (flags) => (await import("./commands/runs.ts")).pruneRuns(shell, flags));
  withTrust(command("roles", "List the roles, each with its description and file.")).action(async (flags) =>
    (await import("./commands/roles.ts")).roles(shell, flags),
  );
  withTrust(command("doctor", "Check the installation, the settings and every role."))
    .option("--queue [url]", `also check that server and its worker nodes (default: $${QUEUE_VARIABLE}, if it is set)`)
    .action(async (flags) => (await import("./commands/doctor.ts")).doctor(shell, flags));
  return program;
}
