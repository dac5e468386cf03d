import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import {
  add,
  amountOf,
  CostEstimator,
  isUnanswered,
  type Limits,
  likelyCostOf,
  WORST_CASE,
} from "../../batch/budget/estimator.ts";
import type { TaskBudget } from "../../batch/budget/limiter.ts";
import type { ModelResponse, RequestSize } from "../../domain/parent.ts";
import { unlessAborted } from "../../shared/async.ts";
import { Ended, endings } from "../../shared/endings.ts";
import { ignore } from "../../shared/errors.ts";
import type { RemoteQueue } from "./remote-queue.ts";

const ASK_AGAIN_MS = 100;

/** The batch's totals are the sums of its accounts, so to post an account twice does no harm. */
const ACCOUNTS = `
local batch, accounts, pause = unpack(KEYS)
if redis.call("EXISTS", batch) == 0 then return "gone" end
local old = cjson.decode(redis.call("HGET", accounts, ARGV[1]) or "{}")
local function post(new)
  for name, amount in pairs(new) do
    if amount ~= (old[name] or 0) then redis.call("HINCRBYFLOAT", batch, name, amount - (old[name] or 0)) end
  end
  redis.call("HSET", accounts, ARGV[1], cjson.encode(new))
  return "posted"
end`;

const POST = `${ACCOUNTS}
return post(cjson.decode(ARGV[2]))`;

/** A task that has begun needs room beside the requests in flight. A new one needs it beside all that those still need. */
const ASK = `${ACCOUNTS}
local new, limits = cjson.decode(ARGV[2]), cjson.decode(ARGV[3])
local function total(name) return tonumber(redis.call("HGET", batch, name) or 0) end
local cost, tokens = total("cost") / (limits.maxCostUsd or math.huge), total("tokens") / (limits.maxTokens or math.huge)
if cost >= 1 then return "cost" elseif tokens >= 1 then return "token" end
if redis.call("EXISTS", pause) == 1 then return "wait" end
local rivals, held = "begun", "needed"
if old.begun == 1 then rivals, held = "inFlight", "reserved" end
local isAlone = total(rivals) - (old[rivals] or 0) < 1
if not isAlone and math.max(cost, tokens) + total(held) - (old[held] or 0) + new.reserved > ${WORST_CASE} then return "wait" end
return post(new)`;

/** What was in flight when its machine died is taken to have been billed. */
const RELEASE = `${ACCOUNTS}
if old.begun ~= 1 then return "posted" end
return post({ cost = old.cost + old.likelyCost, tokens = old.tokens + old.likelyTokens, likelyCost = 0, likelyTokens = 0,
  reserved = 0, needed = 0, inFlight = 0, begun = 0 })`;

const PAUSE = `
if redis.call("PTTL", KEYS[3]) < tonumber(ARGV[1]) then redis.call("SET", KEYS[3], "", "PX", ARGV[1]) end`;

type Answer = "posted" | "wait" | "cost" | "token" | "gone";

/** A batch's cap and its provider's pause, as all its machines share them. The estimates are this machine's own. */
export class SharedCap {
  readonly #remoteQueue: RemoteQueue;
  /** Of the requests that wait, only the first asks again. Tasks that have begun wait apart from new ones. */
  readonly #lines = { begun: pLimit(1), new: pLimit(1) };
  #estimator = new CostEstimator({});

  constructor(remoteQueue: RemoteQueue) {
    this.#remoteQueue = remoteQueue;
  }

  set limits({ maxCostUsd, maxTokens }: Limits) {
    const { limits } = this.#estimator;
    if (maxCostUsd !== limits.maxCostUsd || maxTokens !== limits.maxTokens)
      this.#estimator = new CostEstimator({ maxCostUsd, maxTokens });
  }

  /** `holder` names one machine's turn at one task. */
  open(holder: string): TaskBudget {
    const spent = { cost: 0, tokens: 0 };
    const flights = new Set<{ size: RequestSize; share: number }>();
    /** The most that its latest request could cost, once it has begun. */
    let latest: number | undefined;
    const account = (held = [...flights], last = latest): string => {
      const likely = held.reduce((sum, { size }) => add(sum, likelyCostOf(size)), { cost: 0, tokens: 0 });
      const reserved = held.reduce((sum, { share }) => sum + share, 0);
      const need =
        last === undefined ? 0 : this.#estimator.needOf({ spent: this.#estimator.share(spent), latest: last });
      return JSON.stringify({
        ...spent,
        likelyCost: likely.cost,
        likelyTokens: likely.tokens,
        reserved,
        needed: Math.max(reserved, need),
        inFlight: held.length,
        begun: Number(last !== undefined),
      });
    };
    const post = (): void => void this.#run(POST, holder, account()).catch(ignore);

    return {
      send: async (sendRequest, sizeOf, signal) => {
        const flight = { size: sizeOf(), share: 0 };
        const ask = (): Promise<Answer> => {
          flight.share = this.#estimator.reserveFor(flight.size);
          const wanted = account([...flights, flight], this.#estimator.mostFor(flight.size));
          return this.#run(ASK, holder, wanted, JSON.stringify(this.#estimator.limits));
        };
        let result: ModelResponse | undefined;
        try {
          await this.#untilAdmitted(ask, latest === undefined ? "new" : "begun", signal);
          flights.add(flight);
          latest = this.#estimator.mostFor(flight.size);
          result = await sendRequest();
          return result;
        } finally {
          flights.delete(flight);
          add(spent, isUnanswered(result, signal) ? likelyCostOf(flight.size) : amountOf(result?.message?.usage));
          this.#estimator.learnRequest(flight.size, result);
          post();
        }
      },
      charge: (usage) => {
        add(spent, amountOf(usage));
        post();
      },
      close: (isCompleted) => {
        if (isCompleted) this.#estimator.learnTask(this.#estimator.share(spent));
        latest = undefined;
        post();
      },
    };
  }

  /** Frees what a task's last holder had reserved. */
  async release(holder: string | null): Promise<void> {
    if (holder) await this.#run(RELEASE, holder);
  }

  pause(ms: number): void {
    this.#run(PAUSE, Math.ceil(ms)).catch(ignore);
  }

  async #untilAdmitted(ask: () => Promise<Answer>, line: "new" | "begun", signal: AbortSignal): Promise<void> {
    const insist = async (): Promise<Answer> => {
      for (;;) {
        signal.throwIfAborted();
        const answer = await ask();
        if (answer !== "wait") return answer;
        await sleep(ASK_AGAIN_MS);
      }
    };
    signal.throwIfAborted();
    const first = await unlessAborted(signal, ask());
    const answer = first === "wait" ? await unlessAborted(signal, this.#lines[line](insist)) : first;
    signal.throwIfAborted();
    if (answer !== "posted")
      throw new Ended(answer === "cost" || answer === "token" ? endings.capReached(answer) : endings.interrupted());
  }

  async #run(script: string, ...args: (string | number)[]): Promise<Answer> {
    const keys = ["batch", "accounts", "pause"].map((name) => this.#remoteQueue.key(name));
    return (await this.#remoteQueue.server.redis.eval(script, keys.length, ...keys, ...args)) as Answer;
  }
}
