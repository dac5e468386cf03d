// The commands that show, release and prune stored runs.

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import * as v from "valibot";
import type { Retention } from "../../../domain/options.ts";
import { RunState, type RunSummary } from "../../../domain/record.ts";
import { parseArguments } from "../../../domain/request.ts";
import { nameOf, shortId } from "../../../domain/views.ts";
import { agentDirectory } from "../../../pi/agent-directory.ts";
import { SubagentError, unlessMissing } from "../../../shared/errors.ts";
import { invalid } from "../../../shared/input/issues.ts";
import { wholeNumber } from "../../../shared/input/schemas.ts";
import { plain } from "../../../shared/text/plain.ts";
import { dollars, plural } from "../../../shared/text/wording.ts";
import { prune } from "../../../store/prune.ts";
import { releaseOwnerOf } from "../../../store/recovery/release.ts";
import { type Message, TranscriptReader } from "../../../store/transcript.ts";
import { elapsed, totalCost } from "../../ui/format.ts";
import { detailText } from "../../ui/views/detail.ts";
import { blocksText, messageBlocks, WHOLE } from "../../ui/views/messages.ts";
import type { Shell } from "../shell.ts";

interface RunsFlags {
  json?: boolean;
}

const FOLLOW_MS = 200;
const ListFlags = v.strictObject({
  state: v.optional(RunState),
  batch: v.optional(v.string()),
  limit: v.optional(wholeNumber(1)),
});
const PruneRule = v.strictObject({ olderThanDays: v.optional(wholeNumber(0)), keep: v.optional(wholeNumber(0)) });

export async function list(shell: Shell, { json, here, ...given }: RunsFlags & { here?: boolean }): Promise<void> {
  const { limit, batch, state } = parseArguments(ListFlags, given);
  const runs = await (await shell.runs()).list({
    state,
    newest: limit,
    directory: here ? process.cwd() : undefined,
    batch: batch && (await batchOf(shell, batch)),
  });
  const total = `${plural(runs.length, "run")}, ${dollars(totalCost(runs))} in all.`;
  const text = (): string => (runs.length > 0 ? [...runs.map(rowOf), total].join("\n") : "There are no runs.");
  await shell.print(runs, text, { json });
}

function rowOf(run: RunSummary): string {
  // Sweden's format is ISO 8601, in local time.
  const started = new Date(run.startedAt).toLocaleString("sv").slice(0, "2000-01-01 00:00".length);
  const figures = [run.state.padEnd(9), elapsed(run).padStart(7), dollars(run.cost ?? 0).padStart(8)];
  const columns = [shortId(run.id), started, ...figures, nameOf(run)];
  if (run.unapplied) columns.push(`(${plural(run.unapplied, "file")} unapplied${run.flagged ? ", flagged" : ""})`);
  if (run.reason) columns.push(run.reason);
  return columns.join("  ");
}

/** `name` is the path of a batch's results file, or a prefix of its ID. */
async function batchOf(shell: Shell, name: string): Promise<string> {
  if (name !== "-" && !existsSync(name)) return name;
  const { currentResults } = await import("../../../batch/input/read-results.ts");
  const batch = (await currentResults(name, await shell.runs())).find((result) => result.batch)?.batch;
  if (!batch) throw invalid(`${name} names no run of a batch that is stored here`);
  return batch;
}

export async function show(shell: Shell, prefix: string, flags: RunsFlags): Promise<void> {
  const { live, can, ...run } = await (await shell.runs()).describe(await shell.completeId(prefix));
  await shell.markSeen([run]);
  await shell.print(run, () => detailText(run), flags);
}

export async function transcript(shell: Shell, prefix: string, flags: RunsFlags & { follow?: boolean }): Promise<void> {
  const runs = await shell.runs();
  const id = await shell.completeId(prefix);
  const textOf = (messages: Message[]): string =>
    blocksText(messages.flatMap((message) => messageBlocks(message, WHOLE)));
  let reader: TranscriptReader | undefined;
  for (;;) {
    const { state, transcriptPath } = await runs.inspect(id);
    if (!transcriptPath) throw new SubagentError("RUN_NOT_FOUND", `Run ${id} has no transcript.`);
    if (reader?.path !== transcriptPath) reader = new TranscriptReader(transcriptPath);
    if (!flags.follow) {
      const all = await reader.read();
      return shell.print(all, () => textOf(all), flags);
    }
    // A retry's transcript path is recorded a moment before the file exists.
    const messages = await reader.read().catch(unlessMissing);
    for (const message of messages ?? [])
      await shell.write(`${flags.json ? JSON.stringify(message) : plain(textOf([message]))}\n`);
    if (state !== "running") return;
    await sleep(FOLLOW_MS);
  }
}

export async function release(shell: Shell, prefix: string, flags: RunsFlags): Promise<void> {
  await shell.refuseSubagent("A subagent may not release runs. Leave that to the user.");
  const released = await releaseOwnerOf((await shell.access()).store, prefix);
  const { runs, batches } = released;
  await shell.print(
    released,
    () => `Released ${plural(runs.length, "run")}${batches.length > 0 ? " and its batch" : ""}.`,
    flags,
  );
}

export async function pruneRuns(
  shell: Shell,
  { json, dryRun, ...given }: RunsFlags & { dryRun?: boolean },
): Promise<void> {
  await shell.refuseSubagent("A subagent may not delete runs. Leave that to the user.");
  const { olderThanDays, keep } = parseArguments(PruneRule, given);
  const { store } = await shell.access();
  const isGiven = olderThanDays !== undefined || keep !== undefined;
  const rule = isGiven ? { olderThanDays, maxTerminalRuns: keep } : await globalRetention();
  if (!rule)
    throw invalid(
      'Say which runs to delete, with --older-than-days or --keep, or with "retention" in the global settings',
    );
  const { removed, spared } = await prune(store, rule, { dryRun });
  const kept = spared.length > 0 ? ` Kept ${spared.length} with unapplied changes or in an unfinished batch.` : "";
  await shell.print(
    { removed, spared },
    () => `${dryRun ? "Would delete" : "Deleted"} ${plural(removed.length, "run")}.${kept}`,
    { json },
  );
}

/** A project's own `retention` is left out, since this command prunes the runs of every project. */
async function globalRetention(): Promise<Retention | undefined> {
  const { loadSettings } = await import("../../../config/load-settings.ts");
  return loadSettings({ agentDir: agentDirectory(), cwd: process.cwd(), trusted: false }).retention;
}
