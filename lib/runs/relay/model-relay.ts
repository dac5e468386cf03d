import type {
  Api,
  AssistantMessage,
  AssistantMessageEvent,
  AssistantMessageEventStream,
  Model,
  ProviderResponse,
  Usage,
} from "@earendil-works/pi-ai";
import type { ModelAnswer, ModelRequest, RuntimeCall } from "../../../protocol/messages.ts";
import type { Ending } from "../../../protocol/outcome.ts";
import type { ModelResponse, PricedModel, ProviderFault, RequestSize, SendRequest } from "../../domain/parent.ts";
import type { FirstEnding } from "../../domain/states.ts";
import { combineUsage } from "../../domain/usage.ts";
import { runtimeOf } from "../../pi/internals.ts";
import { onAbort, unlessAborted } from "../../shared/async.ts";
import { Ended, endings, isPermanentFault } from "../../shared/endings.ts";
import { ignore } from "../../shared/errors.ts";
import { type Ai, noUsage } from "../../shared/pi/sdk.ts";
import { StreamMask } from "../../shared/text/secrets.ts";
import type { Placement } from "../attempt/placement.ts";
import type { AttemptTimeout } from "../attempt/timeout.ts";
import type { Run } from "../run.ts";
import { billOf, isIncomplete, sizeOf } from "./bills.ts";
import { withCacheKey } from "./cache-key.ts";
import { DeltaBatcher } from "./deltas.ts";
import { relayedHooks } from "./hooks.ts";
import { isCutBeyondUse, sizeOfRequest, withOutputLimit } from "./output-limit.ts";
import { checkPrice, noteBill } from "./price-check.ts";
import { readFault } from "./provider-errors.ts";

/** A request, and where it came from. */
interface Call {
  request: ModelRequest;
  placement: Placement;
  size(): RequestSize;
  signal: AbortSignal;
}

/** For each runtime method, the index of the options argument, which carries the abort signal. */
const OPTIONS_INDEX: Record<RuntimeCall["method"], number> = {
  getAuth: 1,
  resolveModel: 2,
  getAvailableOfType: 2,
  classify: 2,
  generateImages: 2,
};

/**
 * Sends an attempt's model requests through the parent's providers, and records the run's partial text and usage. A
 * side request is one that is not a turn of the conversation, such as a tool's own model call.
 */
export class ModelRelay {
  readonly #run: Run;
  readonly #ending: FirstEnding;
  readonly #timeout: AttemptTimeout;
  readonly #sessionIds = new Set<string>();
  readonly #ai: () => Promise<Ai>;
  /** The provider's error in the latest turn, if any. */
  #fault: ProviderFault | undefined;
  /** The usage of side requests since the latest turn. A tool may report it again, and it must not be counted twice. */
  #sideUsage: Usage = noUsage();

  constructor(run: Run, ending: FirstEnding, timeout: AttemptTimeout, ai: () => Promise<Ai>) {
    this.#run = run;
    this.#ending = ending;
    this.#timeout = timeout;
    this.#ai = ai;
    // A provider may keep a WebSocket for each session. If closing one fails, it expires by itself.
    onAbort(ending.signal, () => {
      for (const id of this.#sessionIds)
        ai()
          .then((loaded) => loaded.cleanupSessionResources(id))
          .catch(ignore);
    });
  }

  async stream(request: ModelRequest, placement: Placement, signal: AbortSignal): Promise<ModelAnswer> {
    const run = this.#run;
    const size = (): RequestSize => sizeOfRequest(request, run.services.models);
    try {
      this.#checkBudget();
      if (request.turn) run.activity.show(undefined);
      const { message, fault } = await this.#sendThroughLimiter(
        request.model,
        (loweredOutput) => this.#sendRequest({ request, placement, size, signal }, loweredOutput),
        size,
        signal,
      );
      if (request.turn) {
        this.#fault = fault;
        this.#sideUsage = noUsage();
        run.activity.showTool();
      } else if (message && !request.isWarming) this.#sideUsage = combineUsage(this.#sideUsage, message.usage, 1);
      run.activity.announce();
      run.emit("checkpoint");
      signal.throwIfAborted();
      return {
        message: message as AssistantMessage,
        isPermanentFault: isPermanentFault(fault?.kind),
      };
    } catch (error) {
      // A refused side request does not end the attempt: it may follow the final answer, which is already paid for.
      if (error instanceof Ended && request.turn) this.#ending.offer(error.ending);
      throw error;
    }
  }

  async callRuntime({ method, args }: RuntimeCall): Promise<unknown> {
    const isBilled = method === "classify" || method === "generateImages";
    if (isBilled) this.#checkBudget();
    const given: unknown[] = JSON.parse(args).map((arg: unknown) => arg ?? undefined);
    given[OPTIONS_INDEX[method]] = { ...(given[OPTIONS_INDEX[method]] as object), signal: this.#ending.signal };
    // Pi's registry routes a virtual model without the turn's state, so call the runtime behind it, which accepts that.
    const runtime = runtimeOf(this.#run.services.models);
    const invoke = (): Promise<AssistantMessage> => Reflect.apply(runtime[method], runtime, given);
    if (!isBilled) return invoke();
    const model = given[0] as ModelRequest["model"];
    const size = (): RequestSize => sizeOf(model, given[1], {});
    const { message } = await this.#sendThroughLimiter(
      model,
      async () => ({ message: await invoke() }),
      size,
      this.#ending.signal,
    );
    if (!message?.usage) return message;
    this.#run.ledger.add(message);
    this.#sideUsage = combineUsage(this.#sideUsage, message.usage, 1);
    return message;
  }

  countToolUsage(reported: Usage): void {
    const usage = combineUsage(reported, this.#sideUsage, -1);
    this.#sideUsage = combineUsage(this.#sideUsage, reported, -1);
    this.#run.ledger.add({ provider: "tool", model: "tool", usage });
    this.#run.services.limiter?.charge(usage);
  }

  /** The worker knows only that the provider failed. This adds what kind of failure it was. */
  explain(ending: Ending): Ending {
    if (ending.state !== "failed" || ending.error.code !== "AGENT_FAILED" || !this.#fault) return ending;
    const { kind, waitMs } = this.#fault;
    if (kind === "overflow") return endings.overflowed(ending.error.message);
    return endings.providerRefused(
      ending.error.message,
      kind === "wait" || kind === "other" ? "provider" : kind,
      waitMs,
    );
  }

  async #sendRequest(call: Call, loweredOutput: number | undefined): Promise<ModelResponse> {
    const { request: asked, placement, size, signal } = call;
    const run = this.#run;
    signal.throwIfAborted();
    const addressed = { ...asked, model: atCurrentAddress(asked.model, run) };
    const request = loweredOutput ? withOutputLimit(addressed, loweredOutput) : addressed;
    let response: ProviderResponse | undefined;
    const hooks = relayedHooks(request, placement, signal, (seen) => {
      response = seen;
    });
    const own = { ...JSON.parse(request.options), ...hooks, signal };
    if (own.sessionId) this.#sessionIds.add(own.sessionId);
    const { models } = run.services;
    const { promptCacheKey } = run.plan.options;
    const options =
      promptCacheKey && (request.turn || request.isWarming)
        ? withCacheKey(own, promptCacheKey, request.model, models)
        : own;

    const stream = models[request.method](request.model, JSON.parse(request.context), options);
    const received = await this.#forward(stream, call);
    if (!received) return { message: undefined };

    const bill = billOf(received, { isAborted: signal.aborted, status: response?.status }, size);
    // Record the usage before any await, so that a run which is ending still counts it.
    run.ledger.add({ ...received, usage: bill.usage }, bill.isEstimated);
    const mustRepeat = !!loweredOutput && isCutBeyondUse(received, request);
    const isUsable = !isIncomplete(received) && !mustRepeat && !signal.aborted;
    if (request.turn && isUsable) run.countTurn(received.timestamp);
    const fault = received.stopReason === "error" ? readFault(received, response, await this.#ai()) : undefined;
    return { message: { ...received, usage: bill.usage }, fault, isEstimated: bill.isEstimated, mustRepeat };
  }

  /** Sends the stream's deltas to the worker. Resolves to the final message, or after an abort to what had arrived. */
  async #forward(
    stream: AssistantMessageEventStream,
    { request, placement, signal }: Call,
  ): Promise<AssistantMessage | undefined> {
    const batcher = new DeltaBatcher((deltas) => placement.tell((guest) => guest.deltas(request.callId, deltas)));
    const followTurn = request.turn && this.#turnFollower(request.turn.steersSeen);
    let latest: AssistantMessage | undefined;
    const readAll = async (): Promise<AssistantMessage> => {
      for await (const event of stream) {
        if (signal.aborted) break;
        if ("partial" in event) latest = event.partial;
        batcher.add(event);
        followTurn?.(event);
      }
      return stream.result();
    };
    // Not every provider honours the signal. Output that was streamed before the abort is still billed.
    const message = await unlessAborted(signal, readAll());
    batcher.flush();
    return message ?? latest;
  }

  /** Returns the listener that keeps the run's record up to date with one turn's events. */
  #turnFollower(steersSeen: number): (event: AssistantMessageEvent) => void {
    const run = this.#run;
    const masking = new StreamMask();
    let text = "";
    let isAnswering = false;
    return (event) => {
      if (event.type === "start" || event.type === "error") return;
      // Steering counts as delivered only once the model starts to answer. Before that, a stop may cancel the request.
      if (!isAnswering) run.markDelivered(steersSeen);
      isAnswering = true;
      if (event.type === "text_delta") {
        text += masking.add(event.delta);
        run.setPartial(text + masking.rest);
      }
      this.#showActivity(event);
    };
  }

  /** Every request that can be billed passes here. */
  async #sendThroughLimiter(
    model: PricedModel,
    sendRequest: SendRequest,
    size: () => RequestSize,
    signal: AbortSignal,
  ): Promise<ModelResponse> {
    const { limiter } = this.#run.services;
    // The checks follow the wait for the limiter, during which other requests may have changed their outcome.
    const send: SendRequest = async (loweredOutput) => {
      this.#checkBudget();
      checkPrice(model, this.#run);
      const response = await sendRequest(loweredOutput);
      noteBill(model, response, this.#run);
      return response;
    };
    if (!limiter) return send();
    let resume = this.#timeout.pause();
    const sendAdmitted: SendRequest = (loweredOutput) => {
      resume();
      return send(loweredOutput).finally(() => {
        resume = this.#timeout.pause();
      });
    };
    return limiter.send(sendAdmitted, size, signal).finally(() => resume());
  }

  /** The budget is checked before a request, not after, so an answer that has been paid for is never discarded. */
  #checkBudget(): void {
    this.#ending.signal.throwIfAborted();
    const cap = this.#run.exhaustedBudget;
    if (cap) throw new Ended(endings.budgetSpent(cap));
  }

  #showActivity({ type }: AssistantMessageEvent): void {
    if (type.startsWith("thinking")) this.#run.activity.show({ kind: "reasoning", text: "reasoning" });
    else if (type.startsWith("text") || type.startsWith("toolcall"))
      this.#run.activity.show({ kind: "text", text: "responding" });
  }
}

/**
 * Gives the run's model the address that the registry has for it now. The registry supplies its current key with each
 * request, so after `models.json` is read again, the address from the plan would get another server's key.
 */
function atCurrentAddress(model: Model<Api>, { modelChoice, plan, services }: Run): Model<Api> {
  const chosen = modelChoice.model;
  const isChosen = model.provider === chosen.provider && model.id === chosen.id && model.baseUrl === chosen.baseUrl;
  if (!isChosen || (plan.hasOwnAddress && chosen === plan.session.model)) return model;
  const current = services.models.find(model.provider, model.id);
  return current && current.baseUrl !== model.baseUrl ? current : model;
}
