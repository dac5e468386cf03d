import { createReadStream } from "node:fs";
import * as v from "valibot";
import { RunId } from "../../domain/record.ts";
import { invalid } from "../../input/issues.ts";
import { messageOf } from "../../shared/errors.ts";
import { jsonRows } from "./json-lines.ts";
import { readInput } from "./read-file.ts";
import { inInputOrder } from "./rows.ts";

const Line = v.object({
  key: v.optional(v.union([v.string(), v.number()])),
  id: v.nullable(RunId),
  changes: v.optional(v.unknown()),
});
export type NamedRun = v.InferOutput<typeof Line>;

/** The runs of a batch's output, in the order of its input. `-` is standard input. */
export async function readResults(file: string): Promise<NamedRun[]> {
  const text = await readInput(file === "-" ? process.stdin : createReadStream(file), { mayBeEmpty: true }).catch(
    (error) => {
      throw invalid(`${file} cannot be read: ${messageOf(error)}`, error);
    },
  );
  return inInputOrder(jsonRows(text)).map(({ place, data }) => {
    const { success, output } = v.safeParse(Line, data);
    if (success) return output;
    throw invalid(
      `${file}, ${place}: it is not a batch's result. Give the file of --out, or if that was cut short, run its batch again`,
    );
  });
}
