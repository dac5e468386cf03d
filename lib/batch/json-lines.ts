import { messageOf } from "../../protocol/errors.ts";
import { respell } from "../input/keys.ts";
import { isPlainObject } from "../input/schemas.ts";
import { type Entry, TaskFields } from "./task.ts";

export function* jsonEntries(text: string): Generator<Entry> {
  for (const [at, line] of text.split("\n").entries()) {
    if (line.trim()) yield { place: `line ${at + 1}`, read: () => respell(TaskFields, parseLine(line.trim())) };
  }
}

function parseLine(line: string): unknown {
  const remedy = 'Each line must be one JSON object, such as {"prompt":"…"}. For a CSV file, give --prompt.';
  let value: unknown;
  try {
    value = JSON.parse(line);
  } catch (error) {
    throw new Error(`${messageOf(error).replace(/ \(line 1 .*/, "")}. ${remedy}`, { cause: error });
  }
  if (!isPlainObject(value)) throw new Error(remedy);
  return value;
}
