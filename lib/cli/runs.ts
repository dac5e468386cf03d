// The commands that look at stored runs, or tidy them.

import * as v from "valibot";
import { SubagentError } from "../../protocol/errors.ts";
import { prune } from "../archive/prune.ts";
import { releaseOwnerOf } from "../archive/release.ts";
import { invalid } from "../input/issues.ts";
import { wholeNumber } from "../input/schemas.ts";
import { parseArguments } from "../shapes/request.ts";
import { nameOf, shortId } from "../shapes/views.ts";
import { TranscriptReader } from "../store/transcript.ts";
import { clip, plural } from "../text/wording.ts";
import { elapsed } from "../ui/format.ts";
import { detailText } from "../ui/views/detail.ts";
import { blocksText, messageBlocks, WHOLE } from "../ui/views/messages.ts";
import { EXIT, type Shell } from "./shell.ts";

interface Flags {
  json?: boolean;
}

const PruneRule = v.strictObject({ olderThanDays: v.optional(wholeNumber(0)), keep: v.optional(wholeNumber(0)) });

export async function list(shell: Shell, flags: Flags): Promise<void> {
  const runs = await (await shell.manager()).list();
  const rows = (): string[] =>
    runs.map((run) => {
      const started = new Date(run.startedAt).toLocaleString("sv").slice(0, "2000-01-01 00:00".length);
      return [shortId(run.id), started, run.state.padEnd(9), elapsed(run).padStart(7), nameOf(run)].join("  ");
    });
  await shell.print(runs, () => rows().join("\n") || "There are no runs.", flags);
}

export async function show(shell: Shell, prefix: string, flags: Flags): Promise<void> {
  const run = await (await shell.manager()).describe(await idFor(shell, prefix));
  await shell.print(run, () => detailText(run), flags);
}

export async function transcript(shell: Shell, prefix: string, flags: Flags): Promise<void> {
  const { id, transcriptPath } = await (await shell.manager()).inspect(await idFor(shell, prefix));
  if (!transcriptPath) throw new SubagentError("RUN_NOT_FOUND", `Run ${id} has no transcript.`);
  const messages = await new TranscriptReader(transcriptPath).read();
  await shell.print(messages, () => blocksText(messages.flatMap((message) => messageBlocks(message, WHOLE))), flags);
}

export async function resolveChanges(
  shell: Shell,
  action: "apply" | "discard",
  prefix: string,
  flags: Flags,
): Promise<void> {
  const id = await idFor(shell, prefix);
  // From here on the usage was right, so a refusal is a failure.
  shell.exitCode = EXIT.failed;
  const { changes } = await (await shell.manager()).resolveChanges(id, action);
  shell.exitCode = EXIT.ok;
  await shell.print(
    { id, changes },
    () => (changes ? ["Applied:", ...changes.files].join("\n  ") : "Discarded."),
    flags,
  );
}

export async function release(shell: Shell, prefix: string, flags: Flags): Promise<void> {
  const released = await releaseOwnerOf((await shell.manager()).archive, prefix);
  const { runs, batches } = released;
  await shell.print(
    released,
    () => `Released ${plural(runs.length, "run")}${batches.length > 0 ? " and its batch" : ""}.`,
    flags,
  );
}

export async function pruneRuns(shell: Shell, { json, dryRun, ...given }: Flags & { dryRun?: boolean }): Promise<void> {
  const { olderThanDays, keep } = parseArguments(PruneRule, given);
  const manager = await shell.manager();
  const isGiven = olderThanDays !== undefined || keep !== undefined;
  const rule = isGiven
    ? { olderThanDays, maxTerminalRuns: keep }
    : manager.settingsAt({ cwd: process.cwd(), trusted: false }).retention;
  if (!rule)
    throw invalid(
      'Say which runs to delete, with --older-than-days or --keep, or with "retention" in the global settings',
    );
  const { removed, spared } = await prune(manager.archive, rule, { dryRun });
  const kept = spared.length > 0 ? ` Kept ${spared.length} with unapplied changes or in an unfinished batch.` : "";
  await shell.print(
    { removed, spared },
    () => `${dryRun ? "Would delete" : "Deleted"} ${plural(removed.length, "run")}.${kept}`,
    { json },
  );
}

export async function idFor(shell: Shell, prefix: string): Promise<string> {
  const ids = await (await shell.manager()).archive.idsStartingWith(prefix);
  if (ids.length === 1) return ids[0] as string;
  const problem =
    ids.length === 0
      ? 'No run\'s ID starts with that; see "subagents list"'
      : `Give more of the ID: it could be ${ids.slice(0, 5).join(", ")}`;
  throw new SubagentError("RUN_NOT_FOUND", `"${clip(prefix, 64)}": ${problem}.`);
}
