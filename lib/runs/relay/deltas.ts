import type { AssistantMessageEvent } from "@earendil-works/pi-ai";
import type { StreamDelta } from "../../../protocol/messages.ts";

const FLUSH_MS = 25;

/** Turns a provider's events into deltas, and sends them in batches so that a fast stream costs few messages. */
export class DeltaBatcher {
  readonly #send: (deltas: StreamDelta[]) => void;
  #batch: StreamDelta[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(send: (deltas: StreamDelta[]) => void) {
    this.#send = send;
  }

  add(event: AssistantMessageEvent): void {
    const delta = deltaOf(event);
    if (!delta) return;
    const last = this.#batch.at(-1);
    if (delta.type === "append" && last?.type === "append" && last.index === delta.index) last.text += delta.text;
    else this.#batch.push(delta);
    this.#timer ??= setTimeout(() => this.flush(), FLUSH_MS);
  }

  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#batch.length > 0) this.#send(this.#batch);
    this.#batch = [];
  }
}

/** A provider keeps changing its partial message, so it may already hold text whose events are still to come. */
function deltaOf(event: AssistantMessageEvent): StreamDelta | undefined {
  if (event.type === "done" || event.type === "error") return undefined;
  if (event.type === "start") return { type: "start", message: { ...event.partial, content: [] } };
  const index = event.contentIndex;
  if ("delta" in event) return { type: "append", index, text: event.delta };
  const block = event.partial.content[index];
  if (!block) return undefined;
  if (event.type.endsWith("_end")) return { type: "close", index, block };
  if (block.type === "toolCall")
    return { type: "open", index, block: { type: "toolCall", id: block.id, name: block.name, arguments: {} } };
  return {
    type: "open",
    index,
    block: block.type === "text" ? { type: "text", text: "" } : { type: "thinking", thinking: "" },
  };
}
