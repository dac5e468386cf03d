import { Readable } from "node:stream";
import type {
  Api,
  AssistantMessage,
  AssistantMessageEvent,
  AssistantMessageEventStream,
  Model,
} from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../../lib/shared/errors.ts";
import { toWire } from "../../lib/shared/pi/sdk.ts";
import { type ModelRequest, RequestHook, type StreamDelta } from "../../protocol/messages.ts";
import { environmentChanges } from "../containment/environment-changes.ts";
import type { HostLink } from "../host-link.ts";
import type { SteeringQueue } from "../session/conversation/steering.ts";
import { PartialMessage } from "./partial-message.ts";

type Hooks = Partial<Record<RequestHook, (value: never, model: never) => unknown>>;
type StreamOptions = Hooks & { signal?: AbortSignal; sessionId?: string; maxTokens?: number };

interface OpenStream {
  model: Model<Api>;
  hooks: Hooks;
  partial: PartialMessage;
  events: Readable;
}

/** The extension event behind each hook of a session's request. */
const HOOK_EVENTS: Record<RequestHook, string> = {
  transformHeaders: "before_provider_headers",
  onPayload: "before_provider_request",
  onResponse: "after_provider_response",
  onProviderStreamEvent: "provider_stream_event",
};

/** The model requests of one attempt. The host sends each to the provider and streams the answer back. */
export class ModelStreams {
  /** Set once the session exists. Its ID distinguishes conversation turns from other model requests. */
  session: AgentSession | undefined;
  readonly #link: HostLink;
  readonly #steering: SteeringQueue;
  readonly #open = new Map<number, OpenStream>();

  constructor(link: HostLink, steering: SteeringQueue) {
    this.#link = link;
    this.#steering = steering;
  }

  open(
    method: ModelRequest["method"],
    model: Model<Api>,
    context: object,
    options: StreamOptions = {},
  ): AssistantMessageEventStream {
    const events = new Readable({ objectMode: true, read: () => {} });
    const partial = new PartialMessage(model);
    const result = this.#link
      .call(options.signal, async (callId) => {
        options.signal?.throwIfAborted();
        this.#open.set(callId, { model, hooks: options, partial, events });
        return this.#send({
          callId,
          method,
          model,
          context: JSON.stringify(context),
          options: toWire({ ...options, model: undefined, telemetry: undefined }),
          ...this.#purposeOf(options),
        });
      })
      .catch((error) => partial.fail(options.signal?.aborted ? "aborted" : "error", messageOf(error)))
      .then((message) => {
        events.push(lastEventOf(message));
        events.push(null);
        return message;
      });
    const stream = { [Symbol.asyncIterator]: () => events[Symbol.asyncIterator](), result: () => result };
    return stream as unknown as AssistantMessageEventStream;
  }

  receive(callId: number, deltas: StreamDelta[]): void {
    const stream = this.#open.get(callId);
    for (const delta of deltas) {
      const event = stream?.partial.apply(delta);
      if (event) stream?.events.push(event);
    }
  }

  runHook(callId: number, name: RequestHook, value: unknown): unknown {
    const stream = this.#open.get(callId);
    return stream?.hooks[name]?.(value as never, stream.model as never);
  }

  /** Whether the request is a turn of the conversation, and which of its hooks something listens to. */
  #purposeOf(options: StreamOptions): Pick<ModelRequest, "hooks" | "turn" | "isWarming"> {
    const { session } = this;
    const hooks = RequestHook.options.filter((hook) => options[hook]);
    if (!session || options.sessionId !== session.sessionId) return { hooks, turn: undefined, isWarming: false };
    // Pi keeps a cache warm by repeating the session's last request, for one token.
    const isWarming = options.maxTokens === 1;
    return {
      hooks: hooks.filter((hook) => session.extensionRunner.hasHandlers(HOOK_EVENTS[hook])),
      turn: isWarming ? undefined : { steersSeen: this.#steering.seen, envChanges: environmentChanges() },
      isWarming,
    };
  }

  async #send(request: ModelRequest): Promise<AssistantMessage> {
    const { host } = this.#link;
    const answer = await host.stream(request).finally(() => this.#open.delete(request.callId));
    if (answer.trustedUntil) {
      // The call fails if the attempt has moved. This session must then do nothing more.
      const taken = host.takeTurn().catch(() => new Promise(() => {}));
      if (Date.now() > answer.trustedUntil) await taken;
    }
    // Pi would retry after any 429, even one that cannot succeed, so turn its retries off.
    if (request.turn && answer.isPermanentFault)
      this.session?.settingsManager.applyOverrides({ retry: { enabled: false } });
    return answer.message;
  }
}

function lastEventOf(message: AssistantMessage): AssistantMessageEvent {
  const reason = message.stopReason;
  if (reason === "error" || reason === "aborted") return { type: "error", reason, error: message };
  return { type: "done", reason, message } as AssistantMessageEvent;
}
