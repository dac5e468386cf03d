// The commands that start one run.

import * as v from "valibot";
import { backendFor } from "../../../batch/cluster/backend-for.ts";
import type { BatchFlags } from "../../../batch/input/flags.ts";
import { optionsOf, readInput } from "../../../batch/input/read-file.ts";
import { runBatch } from "../../../batch/run-batch.ts";
import { type BatchResult, verificationOf } from "../../../batch/task.ts";
import { flagsSentence } from "../../../domain/changes/flags.ts";
import { CommandOptions } from "../../../domain/options.ts";
import type { RunStatus } from "../../../domain/record.ts";
import { ContinueRequest, type Launch, parseArguments, RunRequest } from "../../../domain/request.ts";
import { answerOf, type RunDetail, shortId } from "../../../domain/views.ts";
import { onAbort } from "../../../shared/async.ts";
import { ignore, messageOf, SubagentError } from "../../../shared/errors.ts";
import { describeIssues, invalid } from "../../../shared/input/issues.ts";
import { plain } from "../../../shared/text/plain.ts";
import { dollars, plural } from "../../../shared/text/wording.ts";
import { Peer } from "../../../system/rpc/peer.ts";
import { valueText } from "../../ui/format.ts";
import { dialOwnRun, isSandboxed } from "../sandboxed.ts";
import { EXIT, type Shell } from "../shell.ts";
import { warnIfUntrusted } from "../trust.ts";
import { outcomeOf } from "./control.ts";

interface LaunchFlags extends CommandOptions {
  json?: boolean;
  approve?: boolean;
  detach?: boolean;
  maxCost?: number;
}

export async function run(shell: Shell, given: string, flags: LaunchFlags & BatchFlags): Promise<void> {
  const prompt = given === "-" ? await readText() : given;
  const request = parseArguments(RunRequest, { ...optionsOf(flags, process.cwd()), prompt });
  if (flags.bestOf !== undefined || flags.models) return runBestOf(shell, request, flags);
  await report(shell, await start(shell, { kind: "run", request }, flags), flags);
}

/** The attempts are a batch of one task, so that they share one cap. */
async function runBestOf(shell: Shell, request: RunRequest, flags: LaunchFlags & BatchFlags): Promise<void> {
  await shell.refuseSubagent("A subagent may not use --best-of, which would be outside its limit and budget.");
  const { bestOf, models, maxCost: maxCostUsd, approve, detach } = flags;
  if (detach) throw invalid("--best-of waits for its attempts, so it cannot be used with --detach");
  const manager = await shell.manager();
  const parent = await shell.parent(approve);
  const signal = shell.interruption();
  const source = { entries: [{ place: "The task", read: () => request }] };
  const settings = { ...verificationOf(flags), bestOf, models, maxCostUsd, keepGoing: true, concurrency: bestOf };
  const results = await shell.reportingUsage(async () => {
    const all: BatchResult[] = [];
    for await (const result of runBatch(manager, parent, source, settings, { backendFor, signal })) all.push(result);
    return all;
  });
  const { id, attempts = [], accounting } = results[0] as BatchResult;
  for (const attempt of flags.json ? [] : attempts)
    shell.say(
      `${shortId(attempt.id ?? "")} ${attempt.model ?? ""}: ${attempt.state}, ${dollars(attempt.cost)}${attempt.id === id ? " (chosen)" : ""}`,
    );
  await printOutcome(shell, await manager.inspect(id as string), flags, { attempts, cost: accounting.cost });
}

export async function continueRun(
  shell: Shell,
  prefix: string,
  given: string | undefined,
  { model, ...flags }: LaunchFlags & { model?: string },
): Promise<void> {
  const continuation = parseArguments(ContinueRequest, {
    id: await shell.completeId(prefix),
    message: given === "-" ? await readText() : given,
    model,
  });
  const earlier = await (await shell.runs()).inspect(continuation.id);
  // A run from another directory has the trust that it had there.
  if (earlier.cwd === process.cwd()) await warnIfUntrusted(shell, flags.approve);
  const launched = await start(shell, { kind: "continue", request: continuation }, flags);
  if (!flags.json && !flags.detach)
    shell.say(`Run ${shortId(launched.continues ?? earlier.id)} goes on as ${launched.id}`);
  await shell.recordUserAction(earlier, `continued, as ${launched.id},`);
  await report(shell, launched, flags);
}

function readText(): Promise<string> {
  return readInput(process.stdin).catch((error) => {
    throw invalid(`Standard input cannot be read: ${messageOf(error)}`, error);
  });
}

/** The run belongs to the subagent or the Pi conversation whose shell this command is in, or else to this process. */
async function start(
  shell: Shell,
  launch: Launch,
  { detach, approve, maxCost, ...flags }: LaunchFlags,
): Promise<RunStatus> {
  const budget = maxCost === undefined ? {} : { budget: { maxCostUsd: maxCost } };
  const { success, issues, output: verification } = v.safeParse(CommandOptions, { ...flags, ...budget });
  if (!success) throw invalid(describeIssues(issues, CommandOptions));
  const inMode = (mode: RunRequest["mode"]): Launch =>
    ({ ...launch, verification, request: { ...launch.request, mode } }) as Launch;
  const asked = inMode(detach ? "background" : "foreground");
  if (isSandboxed) return (await dialOwnRun()).remote.start({ launch: asked });
  const parentRun = await shell.callingRun();
  if (parentRun) {
    const peer = await Peer.dial(parentRun.owner?.socket);
    if (!peer) throw new SubagentError("CANCELLED", "The subagent that ran this command has ended.");
    return peer.remote.start({ launch: asked, parentRunId: parentRun.id }).finally(() => peer.close());
  }
  const inPi = await shell.conversation();
  if (!inPi) return (await shell.manager()).start({ ...asked, detach: !!detach }, await shell.parent(approve));
  if (launch.kind === "run" && inPi.facts.cwd !== process.cwd())
    shell.say(`Warning: The run works in Pi's directory, ${inPi.facts.cwd}, and not in this one.`);
  // Start it in the background, so that Pi's widget shows it and Pi reports its outcome even if this command is killed.
  return inPi.peer.remote.start({ launch: inMode("background") });
}

async function report(shell: Shell, { id, warnings }: RunStatus, flags: LaunchFlags): Promise<void> {
  if (flags.detach) {
    for (const warning of warnings ?? []) shell.say(`Warning: ${warning}`);
    return shell.print({ id, state: "running" }, () => id, flags);
  }
  const runs = await shell.runs();
  const interruption = shell.interruption();
  // If the run cannot be stopped, the wait goes on and reports how it ends. A second signal ends this command.
  const stopListening = onAbort(interruption, () => runs.stop(id, { caller: "user" }).catch(ignore));
  const run = await runs.wait(id).finally(stopListening);
  await shell.markSeen([run]);
  await printOutcome(shell, run, flags, { cost: run.progress.accounting.cost });
}

async function printOutcome(
  shell: Shell,
  run: RunDetail,
  flags: LaunchFlags,
  extra: { cost: number } & Pick<BatchResult, "attempts">,
): Promise<void> {
  const { id } = run;
  if (run.state === "completed") shell.exitCode = EXIT.ok;
  else shell.exitCode = shell.interruption().aborted ? EXIT.interrupted : EXIT.failed;
  if (flags.json) return shell.print({ ...answerOf(run), ...extra }, String, flags);
  for (const warning of run.warnings ?? []) shell.say(`Warning: ${warning}`);
  if (run.changes) shell.say(`It changed ${plural(run.changes.files.length, "file")}: subagents apply ${shortId(id)}`);
  if (run.flags) shell.say(flagsSentence(run.flags));
  if (run.ignoredFiles)
    shell.say(
      `It made ${plural(run.ignoredFiles.count, "file")} that git ignores, kept in ${run.ignoredFiles.directory}`,
    );
  if (run.state !== "completed") return shell.say(outcomeOf(run));
  // A pipe gets the answer unmodified, including tabs and control characters.
  const answer = valueText(run.value).replace(/\n?$/, "\n");
  await shell.write(process.stdout.isTTY ? plain(answer) : answer);
}
