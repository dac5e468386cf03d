import { type BigIntStats, createReadStream, fstatSync, statSync } from "node:fs";
import { resolve } from "node:path";
import type { Readable } from "node:stream";
import { getStreamAsBuffer, MaxBufferError } from "get-stream";
import JSON5 from "json5";
import * as v from "valibot";
import type { BatchCommand } from "../../domain/batch.ts";
import { parseArguments, RunRequest } from "../../domain/request.ts";
import { messageOf, SubagentError } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { wholeNumber } from "../../shared/input/schemas.ts";
import { decode, readUserFile } from "../../shared/input/user-file.ts";
import { quoteWord } from "../../shared/text/shell.ts";
import { BatchSettings, digest } from "../task.ts";
import type { Source } from "../tasks/check.ts";
import { type BatchFlags, queueOf } from "./flags.ts";
import { filledLines } from "./rows.ts";
import { type Entries, entriesOf, type Form, formOf } from "./source.ts";

const INPUT_LIMIT = 64 * 2 ** 20;
const STDIN = 0;
const Defaults = v.strictObject(v.omit(RunRequest, ["prompt"]).entries);
const Group = v.strictObject({ group: v.optional(wholeNumber(1)) });

export interface FileBatch {
  source: Source & { entries: Entries };
  settings: BatchSettings;
  /** The results file. Undefined when results go to standard output. */
  out: string | undefined;
  csv: string | undefined;
  isDryRun: boolean;
  /** The input file. Undefined when the input is standard input. */
  input: string | undefined;
  /** The input, if it came from a pipe. */
  piped: string | undefined;
  acceptsPartial: boolean;
  invocation: BatchCommand;
}

/** `given` is the whole command. */
export async function readBatch(
  file: string,
  flags: BatchFlags,
  cwd: string,
  given: string[] = [],
): Promise<FileBatch> {
  parseArguments(Group, { group: flags.group });
  const input = file === "-" ? undefined : resolve(cwd, file);
  const { out, csv } = outputsOf(flags, input, cwd);
  // An earlier stage with no tasks leaves an empty file, which is valid input for the next stage.
  const mayBeEmpty = flags.prompt !== undefined && /\.(jsonl|ndjson)$/i.test(file);
  const text = await readInput(input ? createReadStream(input) : process.stdin, { mayBeEmpty }).catch((error) => {
    throw invalid(`${file} cannot be read: ${messageOf(error)}`, error);
  });
  const form = formOf(file, text, flags);
  const { entries, templated } = entriesOf(form, text, flags);
  const defaults = optionsOf({ ...flags, ...Object.fromEntries(templated.map((flag) => [flag, undefined])) }, cwd);
  // The batch is named after the file's path, not its content, so an edit reruns only the tasks that changed.
  const path = input && statSync(input).isFile() ? input : undefined;
  const name = JSON.stringify([path ?? nameOfPipe(form, text, flags, out), out]);
  const settings = parseArguments(BatchSettings, {
    ...flagsFor(BatchSettings, flags),
    name,
    maxCostUsd: flags.maxCost,
    queue: queueOf(flags.queue),
  });
  const words = repeatable(given);
  const invocation = {
    command: `this in ${cwd}${input ? "" : ", with the same standard input"}: ${words.map(quoteWord).join(" ")}`,
    words: words.map((word) => (word === file && !path ? "-" : word)),
    cwd,
    pipe: path || form === "tasks" || form === "csv" ? undefined : digest(rowsOfPipe(text, out)),
    out,
    csv,
  };
  const { dryRun: isDryRun = false, partial: acceptsPartial = false } = flags;
  const piped = path ? undefined : text;
  return { source: { entries, defaults }, settings, input, piped, out, csv, isDryRun, acceptsPartial, invocation };
}

/** A command without `--fresh`, `--sample`, `--only` and the credentials in a Redis URL. */
export function repeatable(words: string[]): string[] {
  const isKey = (at: number): boolean => words.slice(0, at + 1).findLast((word) => word.startsWith("-")) === "--only";
  return words
    .filter((word, at) => !/^--(fresh$|sample\b|only=)/.test(word) && words[at - 1] !== "--sample" && !isKey(at))
    .map((word) => word.replace(/(rediss?:\/\/)\S*@/, "$1"));
}

/** Names a batch that reads a pipe. JSON and line input may change or be reordered, so prefer its output path. */
function nameOfPipe(form: Form, text: string, { prompt }: BatchFlags, out: string | undefined): string {
  if (form === "tasks" || form === "csv") return digest(text);
  return digest([prompt, rowsOfPipe(text, out)]);
}

function rowsOfPipe(text: string, out: string | undefined): string | string[] {
  return out ?? Array.from(filledLines(text), ([, line]) => line).sort();
}

function outputsOf(flags: BatchFlags, input: string | undefined, cwd: string): Pick<FileBatch, "out" | "csv"> {
  if (flags.csv === "-") throw invalid("Standard output is for the JSON lines. Give --csv a file");
  if (/\.([ct]sv|xlsx?|ods)$/i.test(flags.out ?? ""))
    throw invalid(
      `--out writes JSON Lines, so it cannot be ${flags.out}. For a spreadsheet, give --csv FILE, and --out a .jsonl file`,
    );
  const [out, csv] = [flags.out, flags.csv].map((path) =>
    path === undefined || path === "-" ? undefined : resolve(cwd, path),
  );
  if (out && csv && (out === csv || isSameFile(out, csv))) throw invalid("--out and --csv are one file. Name two");
  const sources = [input ?? STDIN, ...(flags.outputSchema ? [resolve(cwd, flags.outputSchema)] : [])];
  for (const [flag, output] of Object.entries({ out, csv })) {
    if (output && sources.some((source) => isSameFile(source, output)))
      throw invalid(`--${flag} is an input file, or a link to one. Name another`);
  }
  return { out, csv };
}

export function optionsOf(flags: BatchFlags, cwd: string): Partial<RunRequest> {
  const outputSchema = flags.outputSchema && readSchema(flags.outputSchema, cwd);
  return parseArguments(Defaults, { ...flagsFor(Defaults, flags), outputSchema });
}

function flagsFor({ entries }: { entries: object }, flags: BatchFlags): object {
  return Object.fromEntries(Object.entries(flags).filter(([name]) => name in entries));
}

function isSameFile(source: string | number, output: string): boolean {
  const identity = (stats: BigIntStats): string => `${stats.dev} ${stats.ino}`;
  try {
    const stats = typeof source === "number" ? fstatSync(source, { bigint: true }) : statSync(source, { bigint: true });
    return stats.isFile() && identity(stats) === identity(statSync(output, { bigint: true }));
  } catch {
    // A path that cannot be looked up is refused when it is opened, unless it is a new output or an inline schema.
    return false;
  }
}

export async function readInput(stream: Readable, { mayBeEmpty = false } = {}): Promise<string> {
  const bytes = await getStreamAsBuffer(stream, { maxBuffer: INPUT_LIMIT }).catch((cause) => {
    throw cause instanceof MaxBufferError ? new Error("it is larger than the limit of 64 MiB; split it") : cause;
  });
  const text = decode(bytes).replace(/\r+\n?/g, "\n");
  if (!mayBeEmpty && !text.trim()) throw new Error("it is empty");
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
