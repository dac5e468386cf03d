import { statSync } from "node:fs";
import { open } from "node:fs/promises";
import * as v from "valibot";
import { RunId } from "../../domain/record.ts";

const Line = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    id: RunId,
    input: v.record(v.string(), v.unknown()),
    attempts: v.optional(v.array(v.object({ id: v.nullable(RunId) }))),
  }),
);

/** The results that an output file has before it is rewritten. It may be missing, cut short, or something else. */
export async function* earlierResults(out: string | undefined): AsyncGenerator<v.InferOutput<typeof Line>> {
  if (!out || !statSync(out, { throwIfNoEntry: false })?.isFile()) return;
  const file = await open(out);
  try {
    for await (const text of file.readLines()) {
      const line = v.safeParse(Line, text);
      if (line.success) yield line.output;
    }
  } finally {
    await file.close();
  }
}
