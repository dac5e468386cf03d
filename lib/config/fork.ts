import { randomUUID } from "node:crypto";
import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import { RUN_START, type RunStart } from "../../protocol/job.ts";

/** Serialises a conversation to start a transcript. Omits the last turn if its tool calls are still running. */
export function forkOf(entries: SessionEntry[]): string {
  const messages = entries.map((entry) => (entry.type === "message" ? entry.message : undefined));
  const at = messages.findLastIndex((message) => message?.role === "assistant");
  const last = messages[at];
  const calls = last?.role === "assistant" ? last.content.filter(({ type }) => type === "toolCall").length : 0;
  const results = messages.slice(at).filter((message) => message?.role === "toolResult").length;
  const kept = results < calls ? entries.slice(0, at) : entries;
  return withRunStart(kept.map((entry) => `${JSON.stringify(entry)}\n`).join(""), { isSameTask: false });
}

/** Appends the entry that separates a copied conversation from what the new run adds to it. */
export function withRunStart(lines: string, data: RunStart): string {
  const last = lines.slice(lines.lastIndexOf("\n", lines.length - 2) + 1);
  if (!last) return lines;
  const { id: parentId, timestamp } = JSON.parse(last) as SessionEntry;
  const entry = { type: "custom", customType: RUN_START, data, id: randomUUID().slice(0, 8), parentId, timestamp };
  return `${lines}${JSON.stringify(entry)}\n`;
}
