import * as v from "valibot";
import { RunState } from "../../domain/record.ts";
import { isPlainObject } from "../../shared/input/schemas.ts";

export type Data = Record<string, unknown>;

export interface Row {
  /** Where the row is, for error messages, such as "line 3". */
  place: string;
  data: Data;
  /** Why the row cannot be used. */
  problem?: string;
  /** A CSV's column names in order. `data` cannot keep the order of numeric names such as "2025". */
  columns?: string[];
}

export function* lineRows(text: string): Generator<Row> {
  for (const [place, line] of filledLines(text)) yield { place, data: { line } };
}

export function* filledLines(text: string): Generator<[place: string, line: string]> {
  let number = 0;
  for (const [line] of text.matchAll(/[^\n]*\n?/g)) {
    number++;
    if (line.trim()) yield [`line ${number}`, line.trim()];
  }
}

/** Whether the row is a line of a batch's output. A `state` field alone is too common to prove that. */
export function isResult(data: Data): boolean {
  return v.is(RunState, data.state) && "key" in data && ["value", "error", "accounting"].some((name) => name in data);
}

/** Sorts results by input position. They are written as they settle, so their order varies between invocations. */
export function inInputOrder(rows: Iterable<Row>): Row[] {
  const rank = ({ data }: Row): number =>
    ((isResult(data) || "accounting" in data) && Number(data.position)) || Number.MAX_SAFE_INTEGER;
  return [...rows].sort((a, b) => rank(a) - rank(b));
}

/** Strips an earlier stage's bookkeeping fields, which would waste tokens in a prompt and columns in a CSV. */
export function withoutBookkeeping(data: Data): Data {
  const { id, state, position, accounting, warnings, changes, flags, ignoredFiles, attempts, ...result } = data;
  if (!isResult(data)) return data;
  return {
    ...result,
    ...(isPlainObject(changes) && { changes: { files: changes.files } }),
    ...(isPlainObject(result.input) && { input: withoutBookkeeping(result.input) }),
  };
}
