// What the screens show. Each source is read again while its screen is open; none of them calls a model.
import { createReadStream } from "node:fs";
import { ignore, messageOf } from "../../protocol/errors.ts";
import type { Manager } from "../runs/manager.ts";
import type { RunSummary } from "../runs/record.ts";
import { summaryOf } from "../runs/views.ts";
import { TranscriptReader } from "../store/transcript.ts";
import type { Block } from "./layout.ts";
import { messageBlocks } from "./views/transcript.ts";

const FIRST_PAGE = 200;
const MOST_BLOCKS = 2000;
const MOST_BYTES = 2 * 1024 * 1024;
const STATE_ORDER = ["running", "failed", "stopped", "completed"];

/** The runs of a conversation, or all runs. The newest are there at once, and the rest arrive in the background. */
export class Listing {
  readonly #manager: Manager;
  readonly #sessionId: string | undefined;
  readonly #runs = new Map<string, RunSummary>();
  #rest: Promise<void> | undefined;

  constructor(manager: Manager, sessionId: string | undefined) {
    this.#manager = manager;
    this.#sessionId = sessionId;
  }

  /** Unfinished runs first, then the latest to finish. */
  async read({ whole = false } = {}): Promise<RunSummary[]> {
    const store = await this.#manager.archive.open();
    this.#rest ??= this.#manager.list(this.#sessionId).then((runs) => {
      for (const run of runs) this.#runs.set(run.id, run);
    }, ignore);
    if (whole) await this.#rest;
    const newest: RunSummary[] = [];
    for (const run of store.summaries(this.#sessionId)) if (newest.unshift(run) === FIRST_PAGE) break;
    for (const run of newest) this.#runs.set(run.id, run);
    const unfinished = [...this.#runs.values()].filter(({ state }) => state === "running");
    for (const run of await Promise.all(unfinished.map(({ id }) => this.#manager.inspect(id).catch(ignore)))) {
      if (run) this.#runs.set(run.id, summaryOf(run));
    }
    const rank = ({ state }: RunSummary): number => STATE_ORDER.indexOf(state);
    return [...this.#runs.values()].sort(
      (a, b) =>
        Number(rank(a) > 0) - Number(rank(b) > 0) ||
        (b.finishedAt ?? 0) - (a.finishedAt ?? 0) ||
        rank(a) - rank(b) ||
        a.startedAt - b.startedAt,
    );
  }
}

export function followTranscript(manager: Manager, id: string): () => Promise<Block[]> {
  let reader: TranscriptReader | undefined;
  let blocks: Block[] = [];
  let lastText = "";
  return async () => {
    const run = await manager.inspect(id);
    if (!run.transcriptPath) return [{ text: "This run has no transcript.", colour: "muted" }];
    // Each attempt has a file of its own.
    if (reader?.path !== run.transcriptPath)
      [reader, blocks] = [new TranscriptReader(run.transcriptPath, MOST_BYTES), []];
    const messages = await reader.read();
    for (const { role, content } of messages)
      if (role === "assistant") lastText = content.map(({ text }) => text ?? "").join("") || lastText;
    blocks = [...blocks, ...messages.flatMap((message) => messageBlocks(message))].slice(-MOST_BLOCKS);

    // Text that is still streaming, or that a crash cut off, has not reached the file.
    const partial = manager.live.find((live) => live.id === id)?.record.partial ?? run.partial;
    const unwritten =
      partial && !lastText.startsWith(partial)
        ? messageBlocks({ role: "assistant", content: [{ type: "text", text: partial }] })
        : [];
    const isCut = reader.isPartial || blocks.length === MOST_BLOCKS;
    const start: Block[] = isCut
      ? [{ text: `Earlier messages are in ${reader.path}`, colour: "muted", wraps: true }]
      : [];
    const end: Block[] =
      run.state === "running"
        ? []
        : [
            {},
            { text: `The run ${run.state}.${run.error ? ` ${run.error.message}` : ""}`, colour: "muted", wraps: true },
          ];
    return [...start, ...(isCut ? blocks : blocks.slice(1)), ...unwritten, ...end];
  };
}

export async function readDiff(patch: string): Promise<Block[]> {
  const bytes = Buffer.concat(await createReadStream(patch, { end: MOST_BYTES }).toArray());
  const lines = bytes
    .toString()
    .replace(/^GIT binary patch\n[\s\S]*?(?=^diff --git|(?![\s\S]))/gm, "(binary)\n")
    .trimEnd()
    .split("\n");
  const shown = lines.filter(
    (line) => !/^(index [0-9a-f]+\.\.|--- (a\/|\/dev\/null)|\+\+\+ (b\/|\/dev\/null))/.test(line),
  );
  const blocks = shown.slice(0, MOST_BLOCKS).map((text): Block => {
    const colour = text.startsWith("diff ")
      ? "accent"
      : text.startsWith("+")
        ? "toolDiffAdded"
        : text.startsWith("-")
          ? "toolDiffRemoved"
          : "toolDiffContext";
    return { text, colour, wraps: true };
  });
  const isCut = bytes.length > MOST_BYTES || shown.length > MOST_BLOCKS;
  return isCut ? [...blocks, { text: `The rest is in ${patch}`, colour: "muted", wraps: true }] : blocks;
}

export function troubleBlocks(error: unknown): Block[] {
  return [{ text: messageOf(error), colour: "error", wraps: true }];
}
