import type { AssistantMessage, AssistantMessageEvent, ProviderResponse } from "@earendil-works/pi-ai";
import type { ModelRuntime } from "@earendil-works/pi-coding-agent";
import { Ended, endings } from "../../../protocol/endings.ts";
import type { AttemptGuest } from "../../../protocol/endpoints.ts";
import { ignore } from "../../../protocol/errors.ts";
import type { ModelRequest, RequestHook, RuntimeCall } from "../../../protocol/messages.ts";
import { onAbort, unlessAborted } from "../../../protocol/waiting.ts";
import type { Exchange } from "../../shapes/parent.ts";
import type { FirstEnding } from "../../shapes/states.ts";
import type { Run } from "../run.ts";
import { DeltaBatcher } from "./deltas.ts";

/** Where each runtime method takes the options that hold its signal. */
const OPTIONS_AT: Record<RuntimeCall["method"], number> = {
  getAuth: 1,
  resolveModel: 2,
  getAvailableOfType: 2,
  classify: 2,
  generateImages: 2,
};

/** Sends an attempt's model requests through the parent's providers, and keeps the run's text and accounts from them. */
export class ModelRelay {
  /** The status and headers of the latest response, where the provider tells them. */
  lastResponse: ProviderResponse | undefined;
  readonly #run: Run;
  readonly #guest: AttemptGuest;
  readonly #ending: FirstEnding;
  readonly #sessionIds = new Set<string>();
  #heldMs = 0;
  #heldSince: number | undefined;

  constructor(run: Run, guest: AttemptGuest, ending: FirstEnding) {
    this.#run = run;
    this.#guest = guest;
    this.#ending = ending;
    onAbort(ending.signal, () => {
      for (const id of this.#sessionIds) run.services.closeConnections?.(id);
    });
  }

  /** How long the batch's throttle has held this attempt's requests back. It does not count towards a timeout. */
  get heldMs(): number {
    return this.#heldMs + (this.#heldSince === undefined ? 0 : performance.now() - this.#heldSince);
  }

  async stream(request: ModelRequest, signal: AbortSignal): Promise<AssistantMessage> {
    const run = this.#run;
    try {
      this.#checkBudget();
      if (request.turn) run.ledger.turns++;
      if (request.turn) run.setActivity(undefined);
      const { message } = await this.#throttled(() => this.#exchange(request, signal), signal);
      if (request.turn) run.showTool();
      run.announce();
      run.emit("checkpoint");
      signal.throwIfAborted();
      return message as AssistantMessage;
    } catch (error) {
      // A side request is only refused. It may come after the final answer, which has been paid for.
      if (error instanceof Ended && request.turn) this.#ending.offer(error.ending);
      throw error;
    }
  }

  async callRuntime({ method, args }: RuntimeCall): Promise<unknown> {
    const isBilled = method === "classify" || method === "generateImages";
    if (isBilled) this.#checkBudget();
    const given: unknown[] = JSON.parse(args).map((arg: unknown) => arg ?? undefined);
    given[OPTIONS_AT[method]] = { ...(given[OPTIONS_AT[method]] as object), signal: this.#ending.signal };
    // Pi's registry would route a virtual model as a stateless one-off. The runtime behind it takes the turn's state.
    const { runtime } = this.#run.services.models as unknown as { runtime: ModelRuntime };
    const invoke = (): Promise<AssistantMessage> => Reflect.apply(runtime[method], runtime, given);
    if (!isBilled) return invoke();
    const { message } = await this.#throttled(
      async () => ({ message: await invoke(), response: undefined }),
      this.#ending.signal,
    );
    if (message?.usage) this.#run.ledger.add(message);
    return message;
  }

  /** One request to the provider. */
  async #exchange(request: ModelRequest, signal: AbortSignal): Promise<Exchange> {
    const run = this.#run;
    signal.throwIfAborted();
    const options = { ...JSON.parse(request.options), ...this.#hooks(request, signal), signal };
    if (options.sessionId) this.#sessionIds.add(options.sessionId);
    this.lastResponse = undefined;

    const stream = run.services.models[request.method](request.model, JSON.parse(request.context), options);
    const batcher = new DeltaBatcher((deltas) => this.#guest.deltas(request.callId, deltas).catch(ignore));
    let latest: AssistantMessage | undefined;
    let text = "";
    let isAnswering = false;
    const forward = async (): Promise<AssistantMessage> => {
      for await (const event of stream) {
        if (signal.aborted) break;
        if ("partial" in event) latest = event.partial;
        batcher.add(event);
        if (!request.turn || event.type === "start" || event.type === "error") continue;
        // Only an answer shows that the model got the request. Until then, a stop may still cut it off.
        if (!isAnswering) run.deliver(request.turn.steersSeen);
        isAnswering = true;
        if (event.type === "text_delta") text += event.delta;
        if (event.type === "text_delta") run.setPartial(text);
        this.#showActivity(event);
      }
      return stream.result();
    };
    // Not every provider honours the signal. What it had counted by then is still spent.
    const message = (await unlessAborted(signal, forward())) ?? latest;
    batcher.flush();
    if (message) run.ledger.add(message);
    return { message, response: this.lastResponse };
  }

  async #throttled(send: () => Promise<Exchange>, signal: AbortSignal): Promise<Exchange> {
    const throttle = this.#run.services.pace;
    if (!throttle) return send();
    const hold = (isHeld: boolean): void => {
      this.#heldMs = this.heldMs;
      this.#heldSince = isHeld ? performance.now() : undefined;
    };
    const sendUnheld = (): Promise<Exchange> => {
      hold(false);
      return send().finally(() => hold(true));
    };
    hold(true);
    return throttle.send(sendUnheld, signal).finally(() => hold(false));
  }

  /** It comes before a request, so an answer that has been paid for is never thrown away. */
  #checkBudget(): void {
    this.#ending.signal.throwIfAborted();
    const cap = this.#run.ledger.exhausted(this.#run.plan.settings.budget);
    if (cap) throw new Ended(endings.budgetSpent(cap));
  }

  #hooks(
    { callId, hooks }: ModelRequest,
    signal: AbortSignal,
  ): Partial<Record<RequestHook, (value: never) => unknown>> {
    const inWorker = (name: RequestHook, value: unknown): Promise<unknown> =>
      unlessAborted(signal, this.#guest.hook(callId, name, value));
    return {
      ...Object.fromEntries(hooks.map((name) => [name, (value: unknown) => inWorker(name, value)])),
      onResponse: async ({ status, headers }: ProviderResponse) => {
        this.lastResponse = { status, headers };
        if (hooks.includes("onResponse")) await inWorker("onResponse", { status, headers });
      },
    };
  }

  #showActivity({ type }: AssistantMessageEvent): void {
    if (type.startsWith("thinking")) this.#run.setActivity({ kind: "reasoning", text: "reasoning" });
    else if (type.startsWith("text") || type.startsWith("toolcall"))
      this.#run.setActivity({ kind: "text", text: "responding" });
  }
}
