// Without --prompt, a CSV's columns that are named for a task's options are those options.
import JSON5 from "json5";
import { RunRequest } from "../../domain/request.ts";
import { messageOf } from "../../shared/errors.ts";
import { knownKey } from "../../shared/input/keys.ts";
import { list } from "./flags.ts";
import type { Data } from "./rows.ts";

const asList = (cell: string): unknown => (cell.startsWith("[") ? JSON5.parse(cell) : list(cell));
/** A cell that is no number stays text, for the task's schema to refuse. */
const asNumber = (cell: string): unknown => (Number.isFinite(Number(cell)) ? Number(cell) : cell);

const READERS: Record<Exclude<keyof RunRequest, "prompt" | "mode">, (cell: string) => unknown> = {
  label: String,
  role: String,
  model: String,
  worktree: String,
  tools: asList,
  skills: asList,
  extensions: asList,
  contextFiles: asList,
  outputSchema: (cell) => JSON5.parse(cell),
  retries: asNumber,
  timeoutMs: asNumber,
};

/** An empty cell leaves its option to the flags. */
export function optionsIn(row: Data): Data {
  const options: Data = {};
  for (const [column, cell] of Object.entries(row)) {
    const option = knownKey(RunRequest, column) as keyof typeof READERS;
    try {
      if (cell && READERS[option]) options[option] = READERS[option](String(cell));
    } catch (cause) {
      throw new Error(`the column "${column}" cannot be read: ${messageOf(cause)}.`, { cause });
    }
  }
  return options;
}
