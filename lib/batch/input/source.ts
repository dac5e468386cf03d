// Detects an input's format from its file name, flags and first characters, and chooses its parser.

import { invalid } from "../../shared/input/issues.ts";
import type { Entry } from "../task.ts";
import { csvRows } from "./csv.ts";
import type { BatchFlags } from "./flags.ts";
import { jsonEntries, jsonRows, looksLikeJson } from "./json-lines.ts";
import { inInputOrder, lineRows, type Row } from "./rows.ts";
import { Stage, type Templates, withinRows } from "./stage.ts";
import { pathsIn } from "./template.ts";

const TABLE_FILE = /\.[ct]sv$/i;
const JSON_FILE = /\.(jsonl?|ndjson)$/i;

export type Form = "tasks" | "csv" | "json" | "lines";
/** A batch's input entries, which can be iterated more than once. */
export type Entries = Iterable<Entry> & { skipped?: number; runIds?: string[]; unusedColumns?: string[] };

export function formOf(file: string, text: string, flags: BatchFlags): Form {
  const { prompt, delimiter, each } = flags;
  const isTable = TABLE_FILE.test(file);
  // A table has rows even without --prompt, since its "prompt" column is then the template.
  const rowFlags = isTable ? (["lines", "group"] as const) : (["key", "delimiter", "lines", "each", "group"] as const);
  const needsPrompt = rowFlags.find((name) => flags[name] !== undefined);
  if (prompt === undefined && needsPrompt)
    throw invalid(`--${needsPrompt} needs --prompt. Without it, each line is a task with its own prompt and key`);
  const form = detectForm(file, text, flags);
  if (delimiter !== undefined && form !== "csv") throw invalid("--delimiter is only for CSV");
  if (each !== undefined && form !== "json") throw invalid("--each takes a list, which only JSON rows can hold");
  return form;
}

/** `templated` names the flags that are filled in for each row, and so are not defaults. */
export function entriesOf(form: Form, text: string, flags: BatchFlags): { entries: Entries; templated: string[] } {
  if (form === "tasks") return { entries: { [Symbol.iterator]: () => jsonEntries(text) }, templated: [] };
  const { prompt = "{{prompt}}", key, label, worktree, delimiter, group } = flags;
  if (pathsIn(prompt).length === 0) {
    const example = exampleColumn(form, flags);
    throw invalid(`--prompt names no column, so every task would be the same. Write a column as {{${example}}}`);
  }
  const [model, role] = [flags.model, flags.role].map((flag) => (pathsIn(flag).length > 0 ? flag : undefined));
  const templates: Templates = { prompt, key, label, worktree, model, role };
  const columnsIn = (template?: string): string[] =>
    group ? pathsIn(template).flatMap((path) => withinRows(path) || []) : pathsIn(template);
  const read = (): Iterable<Row> => {
    if (form === "lines") return lineRows(text);
    if (form === "json") return inInputOrder(jsonRows(text));
    const wanted = { inPrompt: columnsIn(prompt), anywhere: Object.values(templates).flatMap(columnsIn) };
    return csvRows(text, wanted, delimiter?.replace("\\t", "\t"));
  };
  // Accept both `--each path` and `--each {{path}}`.
  const each = pathsIn(flags.each)[0] ?? flags.each?.trim();
  const entries = new Stage(read, { templates, each, group, hasOptionColumns: flags.prompt === undefined });
  return {
    entries,
    templated: Object.keys(templates).filter((flag) => templates[flag as keyof Templates] !== undefined),
  };
}

function detectForm(file: string, text: string, { prompt, delimiter, lines }: BatchFlags): Form {
  if (lines) return "lines";
  if (TABLE_FILE.test(file)) return "csv";
  if (prompt === undefined) return "tasks";
  if (JSON_FILE.test(file)) return "json";
  return delimiter === undefined && looksLikeJson(text) ? "json" : "csv";
}

function exampleColumn(form: Form, { group, each }: BatchFlags): string {
  if (group) return "rows";
  if (each) return "item";
  return form === "lines" ? "line" : "name";
}
