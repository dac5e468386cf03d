import { createReadStream } from "node:fs";
import * as v from "valibot";
import { Changes } from "../../domain/checkout.ts";
import { Accounting, RunError, RunId, RunState } from "../../domain/record.ts";
import { invalid } from "../../input/issues.ts";
import { messageOf } from "../../shared/errors.ts";
import { jsonRows } from "./json-lines.ts";
import { readInput } from "./read-file.ts";
import { inInputOrder } from "./rows.ts";

const Line = v.object({
  key: v.optional(v.union([v.string(), v.number()])),
  id: v.nullable(RunId),
  state: v.optional(RunState, "completed"),
  value: v.optional(v.unknown()),
  error: v.optional(RunError),
  accounting: v.optional(Accounting, {}),
  changes: v.fallback(v.optional(Changes), undefined),
  attempts: v.optional(
    v.array(v.object({ id: v.nullable(RunId), state: RunState, model: v.optional(v.string()), cost: v.number() })),
  ),
});
export type ResultLine = v.InferOutput<typeof Line>;

/** A batch's output, in the order of its input. `-` is standard input. A live batch may be writing its last line. */
export async function readResults(file: string, { mayBeLive = false } = {}): Promise<ResultLine[]> {
  const text = await readInput(file === "-" ? process.stdin : createReadStream(file), { mayBeEmpty: true }).catch(
    (error) => {
      throw invalid(`${file} cannot be read: ${messageOf(error)}`, error);
    },
  );
  const rows = [...jsonRows(text)];
  if (mayBeLive && rows.at(-1)?.problem && text.startsWith("{", text.lastIndexOf("\n") + 1)) rows.pop();
  return inInputOrder(rows).map(({ place, data }) => {
    const { success, output } = v.safeParse(Line, data);
    if (success) return output;
    throw invalid(
      `${file}, ${place}: it is not a batch's result. Give the file of --out, or if that was cut short, run its batch again`,
    );
  });
}
