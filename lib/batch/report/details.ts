// Gathers each task's detail for the page, within a size that a browser opens quickly.

import type { Patch } from "../../git/patch.ts";
import type { RunAccess } from "../../runs/service/run-access.ts";
import { unlessMissing } from "../../shared/errors.ts";
import { plain } from "../../shared/text/plain.ts";
import { type Message, TranscriptReader } from "../../store/transcript.ts";
import { fileDiffsOf } from "./file-diffs.ts";
import { findingsOf } from "./findings.ts";
import type { ReadReport } from "./read.ts";
import { findStored } from "./tasks.ts";
import type { RunContent, TaskDetail } from "./types.ts";

/** In characters: for the whole page, and for each part of one run. */
const ROOM = 12_000_000;
const LIMITS = { prompt: 10_000, answer: 20_000, verify: 20_000, transcript: 60_000 };
const TRANSCRIPT_BYTES = 500_000;

type TranscriptText = (messages: Message[]) => string;

/** Failures and tasks that need a look get their detail first, and every task its changes before any its transcript. */
export async function detailsOf(
  { report, tasks, values }: ReadReport,
  access: RunAccess,
  transcriptText: TranscriptText,
): Promise<TaskDetail[]> {
  const found = [...report.failures, ...findingsOf(report, 0).slice(0, 4)].flatMap(({ keys }) => keys);
  const first = new Set([...report.flagged.map(({ key }) => key), ...found]);
  const entries = tasks.map((task, at) => ({ task, value: values[at], detail: emptyDetail() }));
  const order = entries.toSorted((a, b) => Number(first.has(b.task.key)) - Number(first.has(a.task.key)));
  const reader = new DetailReader(access, transcriptText);

  for (const { task, value, detail } of order) await reader.addOutcome(detail.own, task.id, task.changed, value);
  for (const { task, detail } of order) await reader.addConversation(detail.own, task.id);
  for (const { task, detail } of order) {
    for (const { id } of task.others) {
      const content: RunContent = {};
      await reader.addOutcome(content, id, id ? [id] : []);
      await reader.addConversation(content, id);
      detail.others.push(content);
    }
  }
  return entries.map(({ detail }) => detail);
}

function emptyDetail(): TaskDetail {
  return { own: {}, others: [] };
}

/** Fills in runs' content until the page has no more room, and notes all that it leaves out. */
class DetailReader {
  readonly #access: RunAccess;
  readonly #transcriptText: TranscriptText;
  #room = ROOM;

  constructor(access: RunAccess, transcriptText: TranscriptText) {
    this.#access = access;
    this.#transcriptText = transcriptText;
  }

  /** `changed` are the runs whose changes to show. `given` is the answer, if that is known without the store. */
  async addOutcome(content: RunContent, id: string | null, changed: string[], given?: unknown): Promise<void> {
    const { record, value: stored } = (await findStored(id, this.#access)) ?? {};
    const value = given ?? (record?.state === "completed" ? stored : record?.partial);
    if (value !== undefined) this.#addText(content, "answer", answerText(value));
    if (record?.verifyOutput) this.#addText(content, "verify", record.verifyOutput);
    for (const run of changed) {
      const changes = (await findStored(run, this.#access))?.record.changes;
      if (changes) await this.#addChanges(content, run, changes);
    }
  }

  async addConversation(content: RunContent, id: string | null): Promise<void> {
    const { record, request } = (await findStored(id, this.#access)) ?? {};
    if (typeof request?.prompt === "string") this.#addText(content, "prompt", request.prompt);
    if (!record?.transcriptPath) return;
    const reader = new TranscriptReader(record.transcriptPath, TRANSCRIPT_BYTES);
    const messages = this.#room > 0 ? await reader.read().catch(unlessMissing) : undefined;
    if (!messages) return leaveOut(content, "the transcript");
    const whole = this.#transcriptText(messages);
    // A transcript's end says the most.
    content.transcript = whole.slice(-LIMITS.transcript).toWellFormed();
    this.#room -= content.transcript.length;
    if (reader.isPartial || whole.length > LIMITS.transcript) leaveOut(content, "the start of the transcript");
  }

  #addText(content: RunContent, part: "prompt" | "answer" | "verify", whole: string): void {
    const name = part === "verify" ? "the verify output" : `the ${part}`;
    if (this.#room <= 0) {
      leaveOut(content, name);
      return;
    }
    const text = readable(whole);
    content[part] = text.slice(0, LIMITS[part]).toWellFormed();
    this.#room -= content[part].length;
    if (text.length > LIMITS[part]) leaveOut(content, `the end of ${name}`);
  }

  async #addChanges(content: RunContent, id: string, patch: Patch): Promise<void> {
    const files = await fileDiffsOf(patch, this.#room).catch(unlessMissing);
    if (!files) return leaveOut(content, "changes whose patch is missing");
    content.changes = [...(content.changes ?? []), { id, files }];
    for (const { text } of files) this.#room -= text.length;
    if (files.some(({ cutLines }) => cutLines > 0)) leaveOut(content, "part of the changes");
  }
}

/** Text without colour codes. A lone carriage return starts a new line. */
export function readable(text: string): string {
  return plain(text.replace(/\r\n?/g, "\n"));
}

function answerText(value: unknown): string {
  if (typeof value === "string") return value;
  return JSON.stringify(value, (_, part) => (typeof part === "string" ? readable(part) : part), 2);
}

function leaveOut(content: RunContent, what: string): void {
  content.leftOut = [...new Set(content.leftOut).add(what)];
}
