import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import PQueue from "p-queue";
import { unlessAborted, within } from "../../../shared/async.ts";
import { ignore, messageOf } from "../../../shared/errors.ts";
import { findClone } from "../code.ts";
import { listBatches, registerNode, unregisterNode } from "../redis/node-registry.ts";
import { RemoteQueue } from "../redis/remote-queue.ts";
import { connect, inspectServer, type RedisServer } from "../redis/server.ts";
import { type NodeInfo, VERSION } from "../wire.ts";
import { QueueConsumer } from "./consumer.ts";
import type { NodeContext, NodeOptions } from "./context.ts";
import { removeAbandonedWorktrees } from "./snapshot-worktree.ts";

const HEARTBEAT_MS = 250;
/** If the server is away for longer at shutdown, the jobs go on elsewhere once their leases have run out. */
const RETURN_JOBS_MS = 15_000;
const UNREGISTER_MS = 1000;

/** Executes the jobs of every batch of this repository that the server has or gets, until the signal aborts. */
export async function runNode(url: string, options: NodeOptions, signal: AbortSignal): Promise<void> {
  const { manager, concurrency, log } = options;
  const clone = await findClone(options.parent.cwd, "run the command in a clone");
  const server = await connect(url, log);
  const context: NodeContext = {
    ...options,
    name: hostname(),
    clone,
    slots: new PQueue({ concurrency }),
    onProgress: new Map(),
    log(text) {
      // What fails because the node is shutting down is not worth a message.
      if (!signal.aborted) log(text);
    },
  };
  manager.on("progress", ({ id }) => context.onProgress.get(id)?.());
  let lastWarning: string | undefined;
  const warn = (error: unknown): void => {
    if (messageOf(error) !== lastWarning) log(`Warning: ${messageOf(error)}`);
    lastWarning = messageOf(error);
  };
  const node = new WorkerNode(server, context, warn);

  try {
    await removeAbandonedWorktrees(manager).catch(warn);
    for (const warning of (await inspectServer(server)).warnings) log(`Warning: ${warning}`);
    await node.heartbeat(signal);
    log(`Listening on ${server.address} for batches of ${clone.repository.root}, ${concurrency} at a time.`);
    while (!signal.aborted) {
      // It rejects only when the signal aborts.
      await sleep(HEARTBEAT_MS, undefined, { signal }).catch(ignore);
      if (!signal.aborted) await unlessAborted(signal, node.heartbeat(signal)).catch(warn);
    }
  } finally {
    await node.close();
    server.redis.disconnect();
  }
}

/** This node's entry on the server, and its consumer for each batch. */
class WorkerNode {
  readonly #id = randomUUID();
  readonly #server: RedisServer;
  readonly #context: NodeContext;
  readonly #warn: (error: unknown) => void;
  /** By the name of the batch's queue. */
  readonly #consumers = new Map<string, QueueConsumer>();
  readonly #closing = new PQueue();

  constructor(server: RedisServer, context: NodeContext, warn: (error: unknown) => void) {
    this.#server = server;
    this.#context = context;
    this.#warn = warn;
  }

  /** Says that this node is alive, finds the batches, and shares the node's slots among those that have jobs. */
  async heartbeat(signal: AbortSignal): Promise<void> {
    const [names] = await Promise.all([
      listBatches(this.#server, this.#context.clone.identity),
      registerNode(this.#server, this.#id, this.#info()),
    ]);
    if (!signal.aborted) for (const name of names) this.#join(name);
    await Promise.all([...this.#consumers.values()].map((consumer) => this.#refresh(consumer)));
    const consumers = [...this.#consumers.values()];
    const busy = consumers.filter(({ hasJobs }) => hasJobs).length;
    for (const consumer of consumers) consumer.adjust(Math.ceil(this.#context.concurrency / Math.max(1, busy)));
  }

  /** Returns the running jobs to their queues, if the server answers in time. */
  async close(): Promise<void> {
    for (const consumer of this.#consumers.values()) this.#drop(consumer, { isBatchGone: false });
    await Promise.all([
      // An entry that cannot be removed expires by itself.
      within(UNREGISTER_MS, unregisterNode(this.#server, this.#id)).catch(ignore),
      within(RETURN_JOBS_MS, this.#closing.onIdle()),
    ]);
  }

  #info(): NodeInfo {
    const { name, clone, concurrency } = this.#context;
    const out: NodeInfo["out"] = {};
    for (const [batch, { reasonForLeaving }] of this.#consumers) if (reasonForLeaving) out[batch] = reasonForLeaving;
    return { version: VERSION, name, repository: clone.identity, has: clone.has, concurrency, out };
  }

  #join(name: string): void {
    if (this.#consumers.has(name)) return;
    const remoteQueue = new RemoteQueue(this.#server, this.#context.clone.identity, name);
    this.#consumers.set(name, new QueueConsumer(remoteQueue, this.#context));
  }

  async #refresh(consumer: QueueConsumer): Promise<void> {
    const isBatchGone = !(await consumer.refresh());
    if (isBatchGone) this.#drop(consumer, { isBatchGone });
  }

  #drop(consumer: QueueConsumer, why: { isBatchGone: boolean }): void {
    this.#consumers.delete(consumer.remoteQueue.name);
    this.#closing.add(() => consumer.close(why)).catch(this.#warn);
  }
}
