import { readFileSync } from "node:fs";
import { Command, CommanderError } from "commander";
import { ignore, messageOf, SubagentError } from "../../protocol/errors.ts";
import { number, withBatchFlags } from "../batch/flags.ts";
import { packageFile } from "../package-files.ts";
import { batch } from "./batch.ts";
import { doctor } from "./doctor.ts";
import { continueRun } from "./launch.ts";
import { list, pruneRuns, release, resolveChanges, show, transcript } from "./runs.ts";
import { EXIT, Shell } from "./shell.ts";

/** Resolves to the exit code. */
export async function main(argv: string[]): Promise<number> {
  const shell = new Shell();
  try {
    await programFor(shell).parseAsync(argv);
    return shell.exitCode;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.ok : EXIT.usage;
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

function programFor(shell: Shell): Command {
  const { description, version } = JSON.parse(readFileSync(packageFile("package.json"), "utf8"));
  const program = new Command("subagents").description(description).version(version).exitOverride();
  program.configureOutput({ writeOut: (text) => void shell.write(text).catch(ignore) });
  const command = (name: string, text: string): Command =>
    program.command(name).description(text).option("--json", "print JSON");
  const onRun = (name: string, text: string): Command =>
    command(name, text).argument("<id>", "a run's ID, or the start of it");
  const withTrust = (target: Command): Command =>
    target
      .option("--approve", "trust this project's settings, roles and extensions")
      .option("--no-approve", "do not trust them (default: as Pi has it)");

  withBatchFlags(withTrust(program.command("batch"))).action((file, flags) => batch(shell, file, flags));
  command("list", "List the runs, oldest first.").action((flags) => list(shell, flags));
  onRun("show", "Show a run and its result.").action((id, flags) => show(shell, id, flags));
  onRun("transcript", "Print a run's messages and tool calls.").action((id, flags) => transcript(shell, id, flags));
  withTrust(onRun("continue", "Go on from a run's last turn, and print the answer."))
    .argument("[message]", "what to do next (default: finish the task)")
    .action((id, message, flags) => continueRun(shell, id, message, flags));
  onRun("apply", "Apply a run's changes to the tree that it came from.").action((id, flags) =>
    resolveChanges(shell, "apply", id, flags),
  );
  onRun("discard", "Delete a run's changes.").action((id, flags) => resolveChanges(shell, "discard", id, flags));
  command("release", "Take over from a process that cannot be proved dead, such as one in a container that has gone.")
    .argument("<id>", "the ID of one of its runs or batches, or the start of it")
    .action((id, flags) => release(shell, id, flags));
  command("prune", "Delete old runs, but no live run or unapplied changes.")
    .option("--older-than-days <n>", "those that finished longer ago", number)
    .option("--keep <n>", "all but the newest n", number)
    .option("--dry-run", "only say what would go")
    .action((flags) => pruneRuns(shell, flags));
  withTrust(command("doctor", "Check the installation, the settings and every role.")).action((flags) =>
    doctor(shell, flags),
  );
  return program;
}
