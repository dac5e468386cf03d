import type { DescribedRun } from "../../../domain/views.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { TranscriptReader } from "../../../store/transcript.ts";
import { type Block, MOST_BLOCKS, MOST_BYTES } from "../layout.ts";
import { messageBlocks } from "../views/messages.ts";

/** Returns the function that reads the page. Each call adds only what has been written since the last. */
export function followTranscript(
  manager: Manager,
  id: string,
  onRead: (run: DescribedRun) => void,
): () => Promise<Block[]> {
  let reader: TranscriptReader | undefined;
  let blocks: Block[] = [];
  let lastText = "";
  return async () => {
    const run = await manager.describe(id);
    onRead(run);
    if (!run.transcriptPath) return [{ text: "This run has no transcript.", colour: "muted" }];
    // Each attempt has a file of its own.
    if (reader?.path !== run.transcriptPath) {
      reader = new TranscriptReader(run.transcriptPath, MOST_BYTES);
      blocks = [];
    }
    const messages = await reader.read();
    for (const { role, content } of messages)
      if (role === "assistant") lastText = content.map(({ text }) => text ?? "").join("") || lastText;
    blocks = [...blocks, ...messages.flatMap((message) => messageBlocks(message))].slice(-MOST_BLOCKS);

    // Text that is still streaming, or that a crash cut off, has not reached the file.
    const partial = run.live?.text ?? run.partial;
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
