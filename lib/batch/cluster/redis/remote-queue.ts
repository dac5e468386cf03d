import { Queue, type QueueOptions } from "bullmq";
import type { Amount } from "../../../domain/batch.ts";
import { ignore } from "../../../shared/errors.ts";
import { capReached } from "../../budget/estimator.ts";
import { digest } from "../../task.ts";
import { BatchHeader, JobSpec, parse } from "../wire.ts";
import { batchesKey } from "./node-registry.ts";
import { PREFIX, type RedisServer } from "./server.ts";

/** BullMQ's events only wake the coordinator, so few need to be kept. */
const EVENTS_KEPT = 100;

export interface QueueStatus {
  header: BatchHeader;
  /** By the whole batch, over all its invocations. */
  spent: Amount;
  reached: ReturnType<typeof capReached>;
  isPaused: boolean;
  /** Whether requests are waiting for room under the cap. */
  isHeld: boolean;
  waiting: number;
  active: number;
}

/** A batch on the server: a BullMQ queue of its own, and what its jobs share. docs/architecture.md lists the keys. */
export class RemoteQueue {
  readonly name: string;
  readonly server: RedisServer;
  readonly queue: Queue;
  readonly options: Pick<QueueOptions, "connection" | "prefix" | "skipVersionCheck">;
  readonly #repository: string;

  constructor(server: RedisServer, repository: string, name: string) {
    this.name = name;
    this.server = server;
    this.#repository = repository;
    // With its version check, BullMQ would print to Pi's screen.
    this.options = { connection: server.redis, prefix: PREFIX, skipVersionCheck: true };
    // Without `skipMetasUpdate`, opening a removed batch would create one of its keys again.
    this.queue = new Queue(name, { ...this.options, skipMetasUpdate: true });
    // These are the connection's errors, which `connect` reports.
    this.queue.on("error", ignore);
  }

  get shortName(): string {
    return this.name.slice(0, 8);
  }

  key(...parts: string[]): string {
    return [PREFIX, this.name, ...parts].join(":");
  }

  /** Creates the batch, or updates its header and concurrency. The amount spent is stored only for a new batch. */
  async open(header: BatchHeader, concurrency: number, { cost, tokens }: Amount): Promise<void> {
    const { redis } = this.server;
    await Promise.all([
      this.queue.setGlobalConcurrency(concurrency),
      this.queue.resume(),
      redis.hset(this.key("meta"), "opts.maxLenEvents", EVENTS_KEPT),
      redis.hsetnx(this.key("batch"), "cost", cost),
      redis.hsetnx(this.key("batch"), "tokens", tokens),
      this.setHeader(header),
      redis.sadd(batchesKey(this.#repository), this.name),
    ]);
  }

  async setHeader(header: BatchHeader): Promise<void> {
    await this.server.redis.hset(this.key("batch"), "header", JSON.stringify(header));
  }

  /** Undefined if the server has no such batch. */
  async read(): Promise<QueueStatus | undefined> {
    const { redis } = this.server;
    const [[text, cost, tokens, held], isPaused, waiting, active] = await Promise.all([
      redis.hmget(this.key("batch"), "header", "cost", "tokens", "held"),
      redis.exists(this.key("pause")),
      this.queue.getWaitingCount(),
      this.queue.getActiveCount(),
    ]);
    if (!text) return undefined;
    const header = parse(BatchHeader, "a batch", text);
    const spent = { cost: Number(cost), tokens: Number(tokens) };
    return {
      header,
      spent,
      reached: capReached(spent, header),
      isPaused: isPaused > 0,
      isHeld: Number(held) > 0,
      waiting,
      active,
    };
  }

  /** Resolves to the name by which jobs refer to the spec. */
  async addSpec(spec: JobSpec): Promise<string> {
    await this.server.redis.hset(this.key("terms"), digest(spec), JSON.stringify(spec));
    return digest(spec);
  }

  async spec(name: string): Promise<JobSpec> {
    return parse(JobSpec, "a task", await this.server.redis.hget(this.key("terms"), name));
  }

  /** Whether any node still has a lease on a job. */
  async hasLeases(): Promise<boolean> {
    const locks = (await this.queue.getRanges(["active"], 0, -1)).map((id) => this.key(id, "lock"));
    return locks.length > 0 && (await this.server.redis.exists(locks)) > 0;
  }

  /** The header is deleted first, since no node can write to a batch without one. */
  async remove(): Promise<void> {
    const { redis } = this.server;
    await Promise.all([redis.del(this.key("batch")), redis.srem(batchesKey(this.#repository), this.name)]);
    for await (const keys of this.#scan("*")) if (keys.length > 0) await redis.unlink(keys);
  }

  /** The jobs that a node has taken, or that have a checkpoint. */
  async begunIds(): Promise<string[]> {
    const ids = new Set<string>();
    for await (const keys of this.#scan("run", "*"))
      for (const key of keys) ids.add(key.slice(this.key("run", "").length));
    return [...ids];
  }

  #scan(...pattern: string[]): AsyncIterable<string[]> {
    return this.server.redis.scanStream({ match: this.key(...pattern), count: 1000 });
  }
}
