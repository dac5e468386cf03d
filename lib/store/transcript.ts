import { createReadStream } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { finished } from "node:stream/promises";
import type { Usage } from "@earendil-works/pi-ai";
import * as v from "valibot";
import { opaque, RUN_START } from "../../protocol/job.ts";
import type { TranscriptStart } from "../domain/request.ts";
import { onLines } from "../shared/text/lines.ts";

const Part = v.object({
  type: v.string(),
  text: v.optional(v.string()),
  thinking: v.optional(v.string()),
  name: v.optional(v.string()),
  arguments: v.optional(v.record(v.string(), v.unknown())),
});

/** The fields of a Pi message that we display. */
export const Message = v.object({
  role: v.picklist(["user", "assistant", "toolResult"]),
  content: v.union([
    v.pipe(
      v.string(),
      v.transform((text): v.InferOutput<typeof Part>[] => [{ type: "text", text }]),
    ),
    v.array(Part),
  ]),
  isError: v.optional(v.boolean()),
  errorMessage: v.optional(v.string()),
});
export type Message = v.InferOutput<typeof Message>;

const MessageLine = v.pipe(v.string(), v.parseJson(), v.object({ message: Message }));
const Turn = v.object({
  timestamp: v.number(),
  stopReason: v.picklist(["stop", "length", "toolUse"]),
  usage: opaque<Usage>(),
});
const TurnLine = v.pipe(v.string(), v.parseJson(), v.object({ message: Turn }));
const HeaderLine = v.pipe(v.string(), v.parseJson(), v.object({ version: v.optional(v.number(), 1) }));
const NEWLINE = 0x0a;

/** Reads a Pi session file as it grows. A line that a crash cut short is never a whole line, so it is left out. */
export class TranscriptReader {
  readonly path: string;
  /** Whether earlier messages were skipped to stay within the byte limit. */
  isPartial = false;
  readonly #maxBytes: number;
  #offset = 0;

  constructor(path: string, maxBytes = Number.POSITIVE_INFINITY) {
    this.path = path;
    this.#maxBytes = maxBytes;
  }

  /** The messages written since the last call. */
  async read(): Promise<Message[]> {
    const { size } = await stat(this.path);
    if (size <= this.#offset) return [];
    const start = Math.max(this.#offset, size - this.#maxBytes);
    this.isPartial ||= start > this.#offset;
    const bytes = Buffer.concat(await createReadStream(this.path, { start, end: size - 1 }).toArray());
    const whole = bytes.subarray(0, bytes.lastIndexOf(NEWLINE) + 1);
    this.#offset = start + whole.length;
    return whole
      .toString()
      .split("\n")
      .flatMap((line) => {
        const entry = v.safeParse(MessageLine, line);
        return entry.success ? [entry.output.message] : [];
      });
  }
}

export async function readHistory(path: string): Promise<TranscriptStart> {
  const text = await readFile(path, "utf8");
  const entries = text.slice(text.indexOf("\n") + 1, text.lastIndexOf("\n") + 1);
  return { ...v.parse(HeaderLine, text.slice(0, text.indexOf("\n"))), entries };
}

/** The finished turns of the run itself, without those of a conversation that it copied. */
export async function ownTurns(path: string): Promise<v.InferOutput<typeof Turn>[]> {
  const turns: v.InferOutput<typeof Turn>[] = [];
  const stream = createReadStream(path);
  onLines(stream, (line) => {
    if (line.startsWith(`{"type":"custom","customType":"${RUN_START}"`)) turns.length = 0;
    const entry = line.includes('"role":"assistant"') ? v.safeParse(TurnLine, line) : undefined;
    if (entry?.success) turns.push(entry.output.message);
  });
  await finished(stream);
  return turns;
}
