// Gathers each task's detail for the page, within a size that a browser opens quickly.
import { createReadStream } from "node:fs";
import { text } from "node:stream/consumers";
import type { Manager } from "../runs/manager.ts";
import { ignore } from "../shared/errors.ts";
import { type Message, TranscriptReader } from "../store/transcript.ts";
import { findingsOf } from "./findings.ts";
import type { ReadReport } from "./read.ts";
import type { TaskDetail } from "./types.ts";

/** In characters: for the whole page, and for each part of one task. */
const ROOM = 12_000_000;
const LIMITS = { prompt: 10_000, answer: 20_000, verify: 4000, diff: 100_000, transcript: 60_000 };
const TRANSCRIPT_BYTES = 500_000;
/** Every task gets the first parts before any gets its transcript. */
const PASSES = [
  ["answer", "verify", "diff"],
  ["prompt", "transcript"],
] as const;

/** Failures and tasks that need a look get their detail first. */
export async function detailsOf(
  { report, tasks, values, patches }: ReadReport,
  manager: Manager,
  transcriptText: (messages: Message[]) => string,
): Promise<TaskDetail[]> {
  const found = [...report.failures, ...findingsOf(report, 0).slice(0, 4)].flatMap(({ keys }) => keys);
  const first = new Set([...report.flagged.map(({ key }) => key), ...found]);
  const order = [...tasks.entries()].sort(([, a], [, b]) => Number(first.has(b.key)) - Number(first.has(a.key)));
  const details = tasks.map((): TaskDetail => ({}));
  let room = ROOM;

  for (const parts of PASSES) {
    for (const [at, { id }] of order) {
      const [detail, value] = [details[at] as TaskDetail, values[at]];
      const { record, request } = (id && (await manager.find(id).catch(ignore))) || {};
      const patch = patches[at];
      const { transcriptPath, verifyOutput, partial } = record ?? {};
      const sources = {
        answer: value === undefined ? partial : typeof value === "string" ? value : JSON.stringify(value, null, 2),
        verify: verifyOutput,
        prompt: request?.prompt as string | undefined,
        diff: patch && (() => text(createReadStream(patch, { end: LIMITS.diff }))),
        transcript:
          transcriptPath && (() => new TranscriptReader(transcriptPath, TRANSCRIPT_BYTES).read().then(transcriptText)),
      };
      for (const part of parts) {
        const source = sources[part];
        if (!source) continue;
        const whole = room > 0 ? (typeof source === "string" ? source : await source().catch(ignore)) : undefined;
        // A transcript's end says the most, and a diff's start.
        detail[part] = part === "transcript" ? whole?.slice(-LIMITS[part]) : whole?.slice(0, LIMITS[part]);
        room -= detail[part]?.length ?? 0;
        if (whole === undefined || whole.length > LIMITS[part])
          detail.leftOut = [...(detail.leftOut ?? []), whole ? `part of the ${part}` : `the ${part}`];
      }
    }
  }
  return details;
}
