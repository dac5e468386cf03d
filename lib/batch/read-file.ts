import { type BigIntStats, createReadStream, fstatSync, statSync } from "node:fs";
import { resolve } from "node:path";
import type { Readable } from "node:stream";
import { getStreamAsBuffer, MaxBufferError } from "get-stream";
import JSON5 from "json5";
import * as v from "valibot";
import { messageOf, SubagentError } from "../../protocol/errors.ts";
import { invalid } from "../input/issues.ts";
import { decode, readUserFile } from "../input/user-file.ts";
import { parseArguments, RunRequest } from "../shapes/request.ts";
import type { Source } from "./check.ts";
import { csvEntries } from "./csv.ts";
import type { BatchFlags } from "./flags.ts";
import { jsonEntries } from "./json-lines.ts";
import { BatchSettings, digest } from "./task.ts";

const INPUT_LIMIT = 64 * 2 ** 20;
const STDIN = 0;
const Defaults = v.strictObject(v.omit(RunRequest, ["prompt"]).entries);

export interface FileBatch {
  source: Source;
  settings: BatchSettings;
  /** Absent for standard output. */
  out: string | undefined;
  isDryRun: boolean;
}

export async function readBatch(file: string, flags: BatchFlags, cwd: string): Promise<FileBatch> {
  const { prompt, key, label, worktree, delimiter, outputSchema, out, maxCost, dryRun } = flags;
  const input = file === "-" ? undefined : resolve(cwd, file);
  const output = out === undefined || out === "-" ? undefined : resolve(cwd, out);
  for (const source of [input ?? STDIN, outputSchema && resolve(cwd, outputSchema)])
    if (output && isSameFile(source, output)) throw invalid("--out is an input file, or a link to one. Name another");
  const text = await readInput(input ? createReadStream(input) : process.stdin).catch((error) => {
    throw invalid(`${file} cannot be read: ${messageOf(error)}`, error);
  });
  const isCsv = /\.[ct]sv$/i.test(file) || prompt !== undefined;
  if (isCsv ? /\.(jsonl?|ndjson)$/i.test(file) : key !== undefined || delimiter !== undefined) {
    throw invalid("--prompt, --key and --delimiter are for CSV. In JSON Lines, each line has its own prompt and key");
  }

  const templates = { prompt: prompt ?? "{{prompt}}", label, worktree, ...(key !== undefined && { key }) };
  const entries = isCsv ? csvEntries(text, templates, delimiter?.replace("\\t", "\t")) : jsonEntries(text);
  const defaults = optionsOf({ ...flags, ...(isCsv && { label: undefined, worktree: undefined }) }, cwd);
  // A file is known by its path, so that an edit reruns only the tasks that it touched. A pipe has only its content.
  const name = JSON.stringify([input && statSync(input).isFile() ? input : digest(text), output]);
  const settings = parseArguments(BatchSettings, { ...flagsFor(BatchSettings, flags), name, maxCostUsd: maxCost });
  return { source: { entries, defaults }, settings, out: output, isDryRun: !!dryRun };
}

/** The options of a run that these flags give. */
export function optionsOf(flags: BatchFlags, cwd: string): Partial<RunRequest> {
  const outputSchema = flags.outputSchema && readSchema(flags.outputSchema, cwd);
  return parseArguments(Defaults, { ...flagsFor(Defaults, flags), outputSchema });
}

function flagsFor({ entries }: { entries: object }, flags: BatchFlags): object {
  return Object.fromEntries(Object.entries(flags).filter(([name]) => name in entries));
}

function isSameFile(source: string | number | undefined, output: string): boolean {
  const identity = (stats: BigIntStats): string => `${stats.dev} ${stats.ino}`;
  try {
    const stats = source === STDIN ? fstatSync(STDIN, { bigint: true }) : statSync(`${source}`, { bigint: true });
    return source !== undefined && stats.isFile() && identity(stats) === identity(statSync(output, { bigint: true }));
  } catch {
    return false;
  }
}

export async function readInput(stream: Readable): Promise<string> {
  const bytes = await getStreamAsBuffer(stream, { maxBuffer: INPUT_LIMIT }).catch((cause) => {
    throw cause instanceof MaxBufferError ? new Error("it is larger than the limit of 64 MiB; split it") : cause;
  });
  const text = decode(bytes).replace(/\r+\n?/g, "\n");
  if (!text.trim()) throw new Error("it is empty");
  return text;
}

function readSchema(given: string, cwd: string): unknown {
  try {
    const text = given.trimStart().startsWith("{") ? given : readUserFile(resolve(cwd, given));
    if (text === undefined) throw new Error(`there is no file ${given}`);
    return JSON5.parse(text);
  } catch (error) {
    throw new SubagentError("INVALID_SCHEMA", `--output-schema: ${messageOf(error)}.`, { cause: error });
  }
}
