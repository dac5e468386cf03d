import type { Readable } from "node:stream";

/**
 * Calls `receive` with each whole line, in time that is linear in the line's length. `readline` would also split at
 * U+2028, which JSON leaves unescaped, and split2 searches a long line again for each chunk.
 */
export function onLines(stream: Readable, receive: (line: string) => void): void {
  let unfinished = "";
  stream.setEncoding("utf8").on("data", (chunk: string) => {
    const lines = chunk.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() as string;
    for (const line of lines) receive(line);
  });
}
