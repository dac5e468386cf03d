import { messageOf } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import { respell } from "../../shared/input/keys.ts";
import { isPlainObject } from "../../shared/input/schemas.ts";
import { type Entry, TaskFields } from "../task.ts";
import { filledLines, isResult, type Row } from "./rows.ts";
import { fieldsIn } from "./template.ts";

const ROW_REMEDY = "Each line must be one JSON value, or the file one array. For plain text, give --lines.";
const TASK_REMEDY = 'Each line must be one JSON object, such as {"prompt":"…"}. For other rows, give --prompt.';
const STRING_OR_BRACE = /"[^"\\]*(?:\\.[^"\\]*)*"?|[{}]/gs;

/** Parses JSON Lines, a series of indented objects, or one JSON document. A value that is not an object becomes the row's `item`. */
export function* jsonRows(text: string, remedy = ROW_REMEDY): Generator<Row> {
  const rowOf = (place: string, value: unknown): Row => ({
    place,
    data: isPlainObject(value) ? value : { item: value },
  });
  const whole = parse(text);
  if (!whole.problem) {
    if (!Array.isArray(whole.value)) return yield rowOf("line 1", whole.value);
    for (const [at, value] of whole.value.entries()) yield rowOf(`element ${at + 1}`, value);
    return;
  }
  const [first] = filledLines(text);
  // Report a malformed array as one error, instead of one error for each line.
  if (first?.[1].startsWith("[") && parse(first[1]).problem) throw invalid(`${whole.problem}. ${remedy.slice(0, -1)}`);
  for (const { place, json } of valuesIn(text)) {
    const { value, problem } = parse(json);
    yield problem
      ? { place, data: {}, problem: `${problem.replace(/ \(line \d+ .*/, "")}. ${remedy}` }
      : rowOf(place, value);
  }
}

/** Parses input in which each row holds the fields of one task. */
export function* jsonEntries(text: string): Generator<Entry> {
  for (const { place, data, problem } of jsonRows(text, TASK_REMEDY)) {
    const read = (): unknown => {
      if (problem || "item" in data) throw new Error(problem ?? TASK_REMEDY);
      if (isResult(data)) throw new Error("it is a batch's result. Give --prompt, such as 'Check {{value}}'.");
      return respell(TaskFields, data);
    };
    yield { place, read, input: data, fields: fieldsIn(data) };
  }
}

/** Checks more than the first character, because a CSV header may also begin with a bracket. */
export function looksLikeJson(text: string): boolean {
  return /^\s*(\{\s*["}]|\[\s*["{[\]\d-])/.test(text);
}

/**
 * Splits text into its JSON values. Each is one line, except that a line with only "{" starts an indented object, as
 * jq writes them. So a broken line of JSON Lines never takes the next ones with it.
 */
function* valuesIn(text: string): Generator<{ place: string; json: string }> {
  let open: { place: string; json: string } | undefined;
  let depth = 0;
  for (const [place, line] of filledLines(text)) {
    if (!open && line !== "{") {
      yield { place, json: line };
      continue;
    }
    open ??= { place, json: "" };
    open.json += `${line}\n`;
    // A JSON string cannot span lines, so each line's braces can be counted alone.
    for (const [token] of line.matchAll(STRING_OR_BRACE)) {
      if (token === "{") depth++;
      if (token === "}") depth--;
    }
    if (depth > 0) continue;
    yield open;
    open = undefined;
    depth = 0;
  }
  if (open) yield open;
}

function parse(text: string): { value?: unknown; problem?: string } {
  try {
    return { value: JSON.parse(text, /\d{16}/.test(text) ? keepDigits : undefined) };
  } catch (error) {
    return { problem: messageOf(error) };
  }
}

/** A JSON reviver that keeps unsafe integers as strings, because rounding would change a long ID. */
function keepDigits(_key: string, value: unknown, context?: { source?: string }): unknown {
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "")
    ? context?.source
    : value;
}
