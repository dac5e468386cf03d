import { plain } from "../../../shared/text/plain.ts";
import { clip } from "../../../shared/text/wording.ts";
import type { Message } from "../../../store/transcript.ts";
import type { Block } from "../layout.ts";

interface TruncationLimits {
  characters: number;
  resultLines: number;
}

const ON_SCREEN: TruncationLimits = { characters: 16_000, resultLines: 6 };
export const WHOLE: TruncationLimits = { characters: Number.POSITIVE_INFINITY, resultLines: Number.POSITIVE_INFINITY };

/** The prefixes carry no styles, so the same blocks serve a terminal, a dialog and a pipe. */
export function messageBlocks({ role, content, isError, errorMessage }: Message, limits = ON_SCREEN): Block[] {
  const block = (prefix: string, text: string, colour?: Block["colour"]): Block[] =>
    text.trim() ? [{ prefix, text: clip(text.trim(), limits.characters), colour, wraps: true }] : [];
  const text = content.map((part) => part.text ?? (part.type === "image" ? "[image]" : "")).join("");
  if (role === "user") return [{}, ...block("› ", text, "accent")];
  if (role === "toolResult") return block("  ↳ ", firstLines(text, limits) || "(no output)", isError ? "error" : "dim");

  const parts = content.flatMap((part): Block[] => {
    if (part.type === "thinking") return block("  ", part.thinking ?? "", "thinkingText");
    if (part.type !== "toolCall") return block("  ", part.text ?? "");
    const args = Object.values(part.arguments ?? {}).map((arg) =>
      typeof arg === "string" ? arg : JSON.stringify(arg),
    );
    return block("● ", `${part.name} ${firstLines(args.join(" "), limits)}`, "toolTitle");
  });
  return [{}, ...parts, ...block("✗ ", errorMessage ?? "", "error")];
}

export function blocksText(blocks: Block[]): string {
  const lines = blocks.map(
    ({ prefix = "", text = "" }) => prefix + plain(text).replaceAll("\n", `\n${" ".repeat(prefix.length)}`),
  );
  return lines.join("\n").replace(/^\n/, "");
}

function firstLines(text: string, { resultLines }: TruncationLimits): string {
  const lines = plain(text).trim().split("\n");
  const shown = lines.slice(0, resultLines).map((line) => clip(line, resultLines * 80));
  return [...shown, ...(lines.length > resultLines ? [`… ${lines.length - resultLines} more lines`] : [])].join("\n");
}
