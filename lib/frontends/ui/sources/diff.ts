import { createReadStream } from "node:fs";
import { type Block, MOST_BLOCKS, MOST_BYTES } from "../layout.ts";

const BINARY_PATCH = /^GIT binary patch\n[\s\S]*?(?=^diff --git|(?![\s\S]))/gm;
const REDUNDANT_HEADER = /^(index [0-9a-f]+\.\.|--- (a\/|\/dev\/null)|\+\+\+ (b\/|\/dev\/null))/;

export async function readDiff(patch: string): Promise<Block[]> {
  const bytes = Buffer.concat(await createReadStream(patch, { end: MOST_BYTES }).toArray());
  const lines = bytes.toString().replace(BINARY_PATCH, "(binary)\n").trimEnd().split("\n");
  const shown = lines.filter((line) => !REDUNDANT_HEADER.test(line));
  const blocks = shown.slice(0, MOST_BLOCKS).map((text): Block => ({ text, colour: colourOf(text), wraps: true }));
  const isCut = bytes.length > MOST_BYTES || shown.length > MOST_BLOCKS;
  return isCut ? [...blocks, { text: `The rest is in ${patch}`, colour: "muted", wraps: true }] : blocks;
}

function colourOf(line: string): Block["colour"] {
  if (line.startsWith("diff ")) return "accent";
  if (line.startsWith("+")) return "toolDiffAdded";
  return line.startsWith("-") ? "toolDiffRemoved" : "toolDiffContext";
}
