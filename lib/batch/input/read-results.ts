// Reads a batch's results, whole or cut down to their IDs. A line names a run, and the store says what became of it.

import { createReadStream } from "node:fs";
import * as v from "valibot";
import { Flag } from "../../domain/changes/flags.ts";
import { Changes } from "../../domain/changes/worktree.ts";
import { Accounting, RunError, RunId, RunState, TOKEN_KINDS } from "../../domain/record.ts";
import { type LatestWork, latestWork } from "../../runs/service/latest-work.ts";
import type { RunsById } from "../../runs/service/run-access.ts";
import { messageOf, SubagentError, unlessRunNotFound } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { clip } from "../../shared/text/wording.ts";
import { jsonRows } from "./json-lines.ts";
import { readInput } from "./read-file.ts";
import type { Row } from "./rows.ts";

const REMEDY = "Give the file of --out, or if that was cut short, run its batch again";
const SHOWN_ID_LIMIT = 64;

/** jq writes null for a field that its input lacks. */
function omittable<Schema extends v.GenericSchema>(schema: Schema) {
  return v.optional(
    v.pipe(
      v.nullable(schema),
      v.transform((value) => value ?? undefined),
    ),
  );
}

const Line = v.object({
  /** Null for a task that never started. */
  id: v.nullable(v.pipe(v.string(), v.trim(), v.toLowerCase(), RunId)),
  key: omittable(v.union([v.string(), v.number()])),
  position: omittable(v.number()),
  state: omittable(RunState),
  value: v.optional(v.unknown()),
  error: omittable(RunError),
  accounting: omittable(Accounting),
  changes: omittable(v.unknown()),
  flags: omittable(v.array(Flag)),
  attempts: omittable(
    v.array(v.object({ id: v.nullable(RunId), state: RunState, model: v.optional(v.string()), cost: v.number() })),
  ),
});
/** What the file says of a task, which may be out of date. `place` names the file and the line, for messages. */
export type WrittenResult = v.InferOutput<typeof Line> & { place: string };

/** A task's result, with every fact that a report needs. */
export interface ResultLine extends Pick<WrittenResult, "key" | "id" | "value" | "error" | "flags" | "attempts"> {
  state: RunState;
  accounting: Accounting;
  changes?: Changes;
  /** The IDs of the runs that made the task's changes, if the store has them. See `Latest`. */
  changed?: string[];
  /** Present if the store has the run. */
  batch?: string;
}

/**
 * A batch's output with each run once, in the order of its input if the lines still have their positions.
 * `-` is standard input. A live batch may be writing its last line.
 */
export async function readResults(file: string, { mayBeLive = false } = {}): Promise<WrittenResult[]> {
  const text = await readInput(file === "-" ? process.stdin : createReadStream(file), { mayBeEmpty: true }).catch(
    (error) => {
      throw invalid(`${file} cannot be read: ${messageOf(error)}`, error);
    },
  );
  const rows = [...jsonRows(text)];
  if (mayBeLive && rows.at(-1)?.problem && text.startsWith("{", text.lastIndexOf("\n") + 1)) rows.pop();
  const lines = rows.map((row) => parseRow(row, file === "-" ? "Standard input" : file));
  const rank = ({ position }: WrittenResult): number => position ?? Number.MAX_SAFE_INTEGER;
  return [...new Map(lines.map((line) => [line.id ?? line, line])).values()].sort((a, b) => rank(a) - rank(b));
}

/** Each task's latest result in the store. A line stands in for a run that the store lacks, if it has the facts. */
export async function currentResults(file: string, runs: RunsById): Promise<ResultLine[]> {
  const results: ResultLine[] = [];
  for (const line of await readResults(file, { mayBeLive: true })) results.push(await currentResult(line, runs));
  return results;
}

async function currentResult(line: WrittenResult, runs: RunsById): Promise<ResultLine> {
  const { key, id, attempts } = line;
  const latest = id ? await storedWork(id, runs) : undefined;
  if (latest) {
    const { named, result, changed } = latest;
    const { state, value, error } = result;
    const accounting = { ...latest.accounting };
    // With --best-of, the line has the sum of all the attempts, and the run is only one of them.
    if (attempts && line.accounting)
      for (const kind of [...TOKEN_KINDS, "cost"] as const)
        accounting[kind] += Math.max(0, line.accounting[kind] - named.progress.accounting[kind]);
    const work = { changes: changed.at(-1)?.changes, changed: changed.map((run) => run.id) };
    return { key, id: result.id, state, value, error, accounting, ...work, attempts, batch: named.batch };
  }
  const { state, value, error, accounting } = line;
  if (!id) {
    const neverStarted = { code: "STOPPED", message: "It never started." };
    return { key, id, state: "failed", error: error ?? neverStarted, accounting: v.parse(Accounting, {}) };
  }
  if (!state || !accounting) throw unknownRun(line);
  const changes = v.is(Changes, line.changes) ? line.changes : undefined;
  return { key, id, state, value, error, accounting, changes, flags: line.flags, attempts };
}

/** Only a whole line can show that, since one that was cut down may have lost its `changes`. */
export function hadNoChanges({ state, accounting, position, value, error, changes }: WrittenResult): boolean {
  // The first release wrote no positions.
  const isWhole = !!state && !!accounting && (position ?? value ?? error) !== undefined;
  return isWhole && changes === undefined;
}

async function storedWork(id: string, runs: RunsById): Promise<LatestWork | undefined> {
  return latestWork(runs, id).catch(unlessRunNotFound);
}

function unknownRun({ place, id }: WrittenResult): SubagentError {
  return new SubagentError(
    "RUN_NOT_FOUND",
    `${place}: there is no run "${id}". Check the ID against "subagents list". If the run has been pruned or is on another machine, give its whole line of the results.`,
  );
}

function parseRow({ place, data, problem }: Row, file: string): WrittenResult {
  const where = `${file}, ${place}`;
  const { success, output, issues } = v.safeParse(Line, data);
  if (success) return { ...output, place: where };
  if (problem) throw invalid(`${where}: it is not a batch's result, since it is not valid JSON. ${REMEDY}`);
  if (!("id" in data))
    throw invalid(
      `${where}: it is not a batch's result, since it has no "id". Give the file of --out, or keep that field`,
    );
  const field = v.getDotPath(issues[0]);
  if (field !== "id")
    throw invalid(`${where}: it is not a batch's result, since its "${field}" is not valid. ${REMEDY}`);
  const shown = clip(JSON.stringify(data.id), SHOWN_ID_LIMIT);
  throw invalid(`${where}: ${shown} is not a run's whole ID. Copy it from the batch's results`);
}
