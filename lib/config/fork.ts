import type { SessionEntry } from "@earendil-works/pi-coding-agent";

/** Serialises a conversation to start a transcript. Omits the last turn if its tool calls are still running. */
export function forkOf(entries: SessionEntry[]): string {
  const messages = entries.map((entry) => (entry.type === "message" ? entry.message : undefined));
  const at = messages.findLastIndex((message) => message?.role === "assistant");
  const last = messages[at];
  const calls = last?.role === "assistant" ? last.content.filter(({ type }) => type === "toolCall").length : 0;
  const results = messages.slice(at).filter((message) => message?.role === "toolResult").length;
  return linesOf(results < calls ? entries.slice(0, at) : entries);
}

export function linesOf(entries: SessionEntry[]): string {
  return entries.map((entry) => `${JSON.stringify(entry)}\n`).join("");
}
