import * as v from "valibot";
import { RunState } from "../../domain/record.ts";
import { isPlainObject } from "../../input/schemas.ts";

export type Data = Record<string, unknown>;

/** A row of any input. */
export interface Row {
  /** Names it in a message. */
  place: string;
  data: Data;
  /** Why it cannot be used. */
  problem?: string;
  /** A CSV's, in their order, which an object does not keep for names such as "2025". */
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

/** Whether it is a line of a batch's output. Other data may well have a `state`. */
export function isResult(data: Data): boolean {
  return v.is(RunState, data.state) && "key" in data && ["value", "error", "accounting"].some((name) => name in data);
}

/** Results are written as they settle, which is another order in each sitting. */
export function inInputOrder(rows: Iterable<Row>): Row[] {
  const rank = ({ data }: Row): number =>
    ((isResult(data) || "accounting" in data) && Number(data.position)) || Number.MAX_SAFE_INTEGER;
  return [...rows].sort((a, b) => rank(a) - rank(b));
}

/** Without the bookkeeping of earlier stages, which would cost a model tokens and a reader columns. */
export function essenceOf(data: Data): Data {
  const { id, state, position, accounting, warnings, changes, ignoredFiles, ...result } = data;
  if (!isResult(data)) return data;
  return {
    ...result,
    ...(isPlainObject(changes) && { changes: { files: changes.files } }),
    ...(isPlainObject(result.input) && { input: essenceOf(result.input) }),
  };
}
