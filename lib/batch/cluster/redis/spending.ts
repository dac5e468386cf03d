import { ignore } from "../../../shared/errors.ts";
import { EMPTY_ACCOUNT, type SpendingStore } from "../../budget/spending.ts";
import type { RemoteQueue } from "./remote-queue.ts";

const FIELDS = Object.keys(EMPTY_ACCOUNT);

/** The batch's totals change by the difference from the stored account, so sending an account twice does no harm. */
const ACCOUNTS = `
local batch, accounts, pause = unpack(KEYS)
if redis.call("EXISTS", batch) == 0 then return false end
local old = cjson.decode(redis.call("HGET", accounts, ARGV[1]) or "{}")
local function put(new)
  for name, amount in pairs(new) do
    if amount ~= (old[name] or 0) then redis.call("HINCRBYFLOAT", batch, name, amount - (old[name] or 0)) end
  end
  redis.call("HSET", accounts, ARGV[1], cjson.encode(new))
end`;

const PUT = `${ACCOUNTS}
put(cjson.decode(ARGV[2]))
return { redis.call("EXISTS", pause), redis.call("HMGET", batch, unpack(ARGV, 3)) }`;

/** The requests that were in flight when their node died are taken to have been billed. */
const RELEASE = `${ACCOUNTS}
if old.begun ~= 1 and old.held ~= 1 then return false end
put({ cost = old.cost + old.likelyCost, tokens = old.tokens + old.likelyTokens, likelyCost = 0, likelyTokens = 0,
  reserved = 0, needed = 0, inFlight = 0, begun = 0, held = 0 })`;

const PAUSE = `
if redis.call("PTTL", KEYS[3]) < tonumber(ARGV[1]) then redis.call("SET", KEYS[3], "", "PX", ARGV[1]) end`;

/** A batch's spending, and its provider's pause, as all its nodes share them. */
export class RedisSpending implements SpendingStore {
  readonly pollMs = 100;
  readonly #queue: Pick<RemoteQueue, "key" | "server">;

  constructor(queue: Pick<RemoteQueue, "key" | "server">) {
    this.#queue = queue;
  }

  open(name: string): ReturnType<SpendingStore["open"]> {
    return async (account) => {
      const reply = (await this.#run(PUT, name, JSON.stringify(account), ...FIELDS)) as [number, unknown[]] | null;
      if (!reply) return undefined;
      const totals = Object.fromEntries(FIELDS.map((field, at) => [field, Number(reply[1][at])]));
      return { ...EMPTY_ACCOUNT, ...totals, isPaused: reply[0] === 1 };
    };
  }

  /** Frees what an account had reserved when its node died. */
  async release(name: string | null): Promise<void> {
    if (name) await this.#run(RELEASE, name);
  }

  /** Tells the other nodes of a rate limit. If that fails, they learn of it from the provider. */
  pause(ms: number): void {
    this.#run(PAUSE, Math.ceil(ms)).catch(ignore);
  }

  #run(script: string, ...args: (string | number)[]): Promise<unknown> {
    const keys = ["batch", "accounts", "pause"].map((name) => this.#queue.key(name));
    return this.#queue.server.redis.eval(script, keys.length, ...keys, ...args);
  }
}
