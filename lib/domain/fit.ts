import { isPlainObject } from "../shared/input/schemas.ts";
import { clipMiddle } from "../shared/text/wording.ts";

/** Pi's limit for a tool's output is 50 KB. */
const LIMIT_BYTES = 50_000;
/** What a list may spend on the runs of other conversations, which the model seldom wants. */
const OTHER_RUNS_BYTES = 4000;
const NOTICE_BYTES = 200;
/** The other fields of an oversized answer may take this much, which leaves most of the room to the value. */
const OTHER_FIELDS_BYTES = 20_000;

/** Shortens an answer until its JSON fits in a tool result. `pathOf` names the file that has all of it. */
export function fitResult(answer: unknown, pathOf?: (id: string, file: string) => string, sessionId?: string): unknown {
  if (Array.isArray(answer)) return newestOf(answer, sessionId);
  if (sizeOf(answer) <= LIMIT_BYTES) return answer;
  const { value, ...fields } = answer as Record<string, unknown>;
  const resultPath = pathOf?.(String(fields.id), value === undefined ? "status.json" : "result.json");

  let others = fields;
  const room = value === undefined ? LIMIT_BYTES - sizeOf(resultPath) - NOTICE_BYTES : OTHER_FIELDS_BYTES;
  for (let limit = LIMIT_BYTES; sizeOf(others) > room && limit > 1; limit = Math.floor(limit * 0.75))
    others = shrink(fields, limit) as typeof fields;
  const shown = { id: fields.id, state: fields.state, truncated: true, resultPath, value, ...others };
  if (value === undefined || sizeOf(shown) <= LIMIT_BYTES) return shown;
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return { ...shown, value: longestPrefix(text, LIMIT_BYTES - sizeOf({ ...shown, value: "" })) };
}

/** Keeps the newest runs that fit, giving priority to those of this conversation. */
function newestOf(runs: { sessionId?: string }[], sessionId: string | undefined): unknown[] {
  const isOwn = (run: (typeof runs)[number]): boolean => sessionId === undefined || run.sessionId === sessionId;
  const kept = new Set<unknown>();
  let room = LIMIT_BYTES - NOTICE_BYTES;
  const keepWhileRoom = (candidates: unknown[]): void => {
    for (const run of candidates.toReversed()) {
      room -= sizeOf(run) + 1;
      if (room < 0) return;
      kept.add(run);
    }
  };
  keepWhileRoom(runs.filter(isOwn));
  room = Math.min(room, OTHER_RUNS_BYTES);
  keepWhileRoom(runs.filter((run) => !isOwn(run)));
  const omitted = runs.length - kept.size;
  if (omitted === 0) return runs;
  const note = `${omitted} runs are left out, those of other conversations first. Each can still be inspected by ID.`;
  return [{ truncated: true, omitted, note }, ...runs.filter((run) => kept.has(run))];
}

/** Cuts every string to `limit` characters, and every list in proportion. */
function shrink(value: unknown, limit: number): unknown {
  if (typeof value === "string") return clipMiddle(value, limit);
  if (Array.isArray(value)) return value.slice(0, Math.ceil(limit / 16)).map((item) => shrink(item, limit));
  return isPlainObject(value)
    ? Object.fromEntries(Object.entries(value).map(([key, part]) => [key, shrink(part, limit)]))
    : value;
}

function longestPrefix(text: string, bytes: number): string {
  let length = 0;
  let used = 0;
  for (const character of text) {
    used += sizeOf(character) - '""'.length;
    if (used > bytes) break;
    length += character.length;
  }
  return text.slice(0, length);
}

function sizeOf(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value) ?? "");
}
