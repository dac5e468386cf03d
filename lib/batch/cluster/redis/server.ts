import { isIP } from "node:net";
import { Redis } from "ioredis";
import { within } from "../../../shared/async.ts";
import { ignore, messageOf, SubagentError } from "../../../shared/errors.ts";
import { invalid } from "../../../shared/input/issues.ts";

/** The start of every key. */
export const PREFIX = "subagents";
const CONNECT_WAIT_MS = 5000;
const LONGEST_RETRY_MS = 1000;

/** Refusals that pass. The client connects anew, which finds the new primary after a failover, and repeats the command. */
const PASSING_REFUSALS: [error: RegExp, news: string][] = [
  [/\b(READONLY|MASTERDOWN|UNBLOCKED)\b/, "has become a replica. Waiting for its address to lead to the primary."],
  [/\bOOM\b/, "is out of memory. Waiting for room. If none comes, raise its maxmemory."],
  [/^LOADING\b/, "is loading its data. Waiting for it."],
];
/** What ioredis takes from `reconnectOnError` for this instruction. */
const RECONNECT_AND_REPEAT = 2;
const CLUSTER_MODE = /^(CROSSSLOT|CLUSTERDOWN|MOVED)\b/;

export interface RedisServer {
  /** Its commands wait for as long as the server is away. */
  redis: Redis;
  /** The URL without its user, password and options: the only form that is ever shown or stored. */
  address: string;
  /** Whether it answers, but has just refused a command that is now waiting. */
  isRefusing(): boolean;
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
  let refusal: { news: string; at: number } | undefined;
  const isRefusing = (): boolean => !!refusal && performance.now() - refusal.at < LONGEST_RETRY_MS;
  const host = url.hostname.replace(/^\[|\]$/g, "");
  const redis = new Redis(url.href, {
    maxRetriesPerRequest: null,
    retryStrategy: (times) => Math.min(100 * times, LONGEST_RETRY_MS),
    keepAlive: 10_000,
    // The ready check sends INFO, which a user without @dangerous may not.
    enableReadyCheck: false,
    // Managed servers share an address, and tell their customers apart by the server name.
    ...(url.protocol === "rediss:" && { tls: isIP(host) ? {} : { servername: host } }),
    reconnectOnError({ message }) {
      const news = PASSING_REFUSALS.find(([error]) => error.test(message))?.[1];
      if (news) refusal = { news, at: performance.now() };
      return news ? RECONNECT_AND_REPEAT : false;
    },
  });
  await checkConnection(redis, address);

  let wasAway = false;
  const note = (isAway: boolean, news: string): void => {
    if (isAway !== wasAway) notify(`The queue at ${address} ${news}`);
    wasAway = isAway;
  };
  const noteAbsence = (): void => note(true, refusal && isRefusing() ? refusal.news : "has gone. Waiting for it.");
  const noteReturn = (): void => {
    if (isRefusing()) setTimeout(noteReturn, LONGEST_RETRY_MS).unref();
    else if (redis.status === "ready") note(false, "is back.");
  };
  redis.on("reconnecting", noteAbsence).on("ready", noteReturn);
  return { redis, address, isRefusing };
}

/** Disconnects and throws unless a server that a batch can use answers in time. */
async function checkConnection(redis: Redis, address: string): Promise<void> {
  // Two keys in different slots, which a server in cluster mode refuses to take together.
  const probe = redis.exists(`${PREFIX}:a`, `${PREFIX}:b`);
  const answered = new Promise<true>((resolve, reject) => {
    // The listener stays, so that the client does not print later errors, after which it connects again.
    redis.on("error", reject);
    probe.then(() => resolve(true), reject);
  });
  try {
    if (!(await within(CONNECT_WAIT_MS, answered))) throw new Error("it did not answer");
  } catch (error) {
    redis.disconnect();
    const reason = messageOf(error instanceof AggregateError ? error.errors[0] : error).replace(/\.$/, "");
    if (CLUSTER_MODE.test(reason))
      throw new SubagentError(
        "CONFIG_ERROR",
        `The queue at ${address} is in cluster mode, which a batch cannot use. Use a server with cluster mode off.`,
      );
    // The error is not kept as the cause, since it may hold the password.
    throw new SubagentError(
      "CONFIG_ERROR",
      `The queue at ${address} cannot be reached: ${reason}. Start valkey-server there, or correct the URL.`,
    );
  }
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
  // A managed server may forbid or rename INFO.
  const info = await redis.info().catch(ignore);
  if (!info)
    return {
      name: "A server",
      warnings: [
        "This user may not run INFO, so check yourself that the queue has appendonly on and maxmemory-policy noeviction.",
      ],
    };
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
