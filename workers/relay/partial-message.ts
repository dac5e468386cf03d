import type { Api, AssistantMessage, AssistantMessageEvent, Model } from "@earendil-works/pi-ai";
import { noUsage } from "../../lib/shared/pi/sdk.ts";
import type { StreamDelta } from "../../protocol/messages.ts";

/** Rebuilds a streaming message from deltas, and gives back the events that the provider emitted. */
export class PartialMessage {
  readonly message: AssistantMessage;
  #hasStarted = false;

  constructor({ api, provider, id }: Model<Api>) {
    this.message = {
      role: "assistant",
      content: [],
      api,
      provider,
      model: id,
      usage: noUsage(),
      stopReason: "stop",
      timestamp: Date.now(),
    };
  }

  apply(delta: StreamDelta): AssistantMessageEvent | undefined {
    const partial = this.message;
    if (delta.type === "start") {
      // A request that is retried in mid-stream starts again, but must emit only one `start` event.
      const isFirst = !this.#hasStarted;
      this.#hasStarted = true;
      Object.assign(partial, delta.message);
      return isFirst ? { type: "start", partial } : undefined;
    }
    if (delta.type !== "append") partial.content[delta.index] = delta.block;
    const block = partial.content[delta.index];
    if (!block) return undefined;
    const at = { contentIndex: delta.index, partial };
    const kind = block.type === "toolCall" ? "toolcall" : block.type;

    if (delta.type === "open") return { type: `${kind}_start`, ...at };
    if (delta.type === "append") {
      if (block.type === "text") block.text += delta.text;
      if (block.type === "thinking") block.thinking += delta.text;
      return { type: `${kind}_delta`, delta: delta.text, ...at };
    }
    if (block.type === "toolCall") return { type: "toolcall_end", toolCall: block, ...at };
    return { type: `${block.type}_end`, content: block.type === "text" ? block.text : block.thinking, ...at };
  }

  fail(stopReason: "error" | "aborted", errorMessage: string): AssistantMessage {
    return { ...this.message, stopReason, errorMessage };
  }
}
