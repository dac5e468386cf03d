import { Redis } from "ioredis";
import { invalid } from "../../input/issues.ts";
import { within } from "../../shared/async.ts";
import { ignore, messageOf, SubagentError } from "../../shared/errors.ts";

/** The start of every key. */
export const PREFIX = "subagents";
const CONNECT_WAIT_MS = 5000;
const LONGEST_RETRY_MS = 1000;

export interface RedisServer {
  /** Its commands wait for as long as the server is away. */
  redis: Redis;
  /** The URL without its user, password and options: the only form that is ever shown or stored. */
  address: string;
}

/** Refuses within seconds if nobody answers. Later, `notify` is called when the server goes and when it is back. */
export async function connect(given: string, notify: (message: string) => void = ignore): Promise<RedisServer> {
  const url = URL.parse(given);
  if (!url || !isWellFormed(url)) {
    throw invalid(
      "The queue must be a URL such as redis://host:6379 or rediss://user:password@host:6380/0, with any special character of its password percent-encoded",
    );
  }
  const address = `${url.protocol}//${url.host}${url.pathname}`;
  const redis = new Redis(url.href, {
    maxRetriesPerRequest: null,
    retryStrategy: (times) => Math.min(100 * times, LONGEST_RETRY_MS),
    keepAlive: 10_000,
  });
  const answered = new Promise<true>((resolve, reject) => redis.on("error", reject).once("ready", () => resolve(true)));
  try {
    if (!(await within(CONNECT_WAIT_MS, answered))) throw new Error("it did not answer");
  } catch (error) {
    redis.disconnect();
    const reason = messageOf(error instanceof AggregateError ? error.errors[0] : error).replace(/\.$/, "");
    // The error is not kept as the cause, since it may hold the password.
    throw new SubagentError(
      "CONFIG_ERROR",
      `The queue at ${address} cannot be reached: ${reason}. Start valkey-server there, or correct the URL.`,
    );
  }
  let isAway = false;
  const note = (is: boolean, message: string) => (): void => {
    if (is !== isAway) notify(`The queue at ${address} ${message}`);
    isAway = is;
  };
  redis.on("reconnecting", note(true, "has gone. Waiting for it.")).on("ready", note(false, "is back."));
  return { redis, address };
}

/** A password with a bare `/`, `?` or `#` would pass for the host, and be shown. One with a bare `%` cannot be read. */
function isWellFormed({ protocol, username, password, host, pathname, search, hash }: URL): boolean {
  try {
    decodeURIComponent(username + password);
  } catch {
    return false;
  }
  return /^rediss?:$/.test(protocol) && !!host && /^\/?\d*(\?[^@]*)?$/.test(pathname + search + hash);
}

/** The server's name and version, and whatever in its configuration could lose a batch. */
export async function inspectServer({ redis }: RedisServer): Promise<{ name: string; warnings: string[] }> {
  const info = await redis.info();
  const fact = (name: string): string | undefined => new RegExp(`^${name}:(\\S+)`, "m").exec(info)?.[1];
  const policy = fact("maxmemory_policy") ?? "noeviction";
  return {
    name: fact("valkey_version") ? `Valkey ${fact("valkey_version")}` : `Redis ${fact("redis_version")}`,
    warnings: [
      policy !== "noeviction" &&
        `The queue's eviction policy is ${policy}, so it may drop tasks and results. Set maxmemory-policy to noeviction.`,
      fact("aof_enabled") === "0" && "The queue would forget its batches in a restart. Start it with --appendonly yes.",
    ].filter((warning) => warning !== false),
  };
}
