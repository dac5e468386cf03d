import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import PQueue from "p-queue";
import { unlessAborted, within } from "../../../shared/async.ts";
import { ignore, messageOf } from "../../../shared/errors.ts";
import { findClone } from "../code.ts";
import { listBatches, registerNode, unregisterNode } from "../redis/node-registry.ts";
import { RemoteQueue } from "../redis/remote-queue.ts";
import { connect, inspectServer } from "../redis/server.ts";
import { VERSION } from "../wire.ts";
import { QueueConsumer } from "./consumer.ts";
import type { NodeContext, NodeOptions } from "./context.ts";
import { removeAbandonedCheckouts } from "./snapshot-checkout.ts";

const HEARTBEAT_MS = 250;
/** If the server is away for longer at shutdown, the jobs go on elsewhere once their leases have run out. */
const RETURN_JOBS_MS = 15_000;
const UNREGISTER_MS = 1000;

/** Executes the jobs of every batch of this repository that the server has or gets, until the signal aborts. */
export async function runNode(url: string, options: NodeOptions, signal: AbortSignal): Promise<void> {
  const { manager, concurrency, log } = options;
  const clone = await findClone(options.parent.cwd, "run the command in a clone");
  const server = await connect(url, log);
  const node: NodeContext = {
    ...options,
    ...{ name: hostname(), clone, slots: new PQueue({ concurrency }), onProgress: new Map() },
    // What fails because the node is shutting down is not worth a message.
    log: (text) => void (signal.aborted || log(text)),
  };
  manager.on("progress", ({ id }) => node.onProgress.get(id)?.());
  const id = randomUUID();
  const consumers = new Map<string, QueueConsumer>();
  const closing = new PQueue();

  let lastWarning: string | undefined;
  const warn = (error: unknown): void => {
    if (messageOf(error) !== lastWarning) log(`Warning: ${messageOf(error)}`);
    lastWarning = messageOf(error);
  };
  const close = (consumer: QueueConsumer, isBatchGone: boolean): void => {
    consumers.delete(consumer.remoteQueue.name);
    closing.add(() => consumer.close(isBatchGone)).catch(warn);
  };
  /** Says that this node is alive, finds the batches, and shares the node's slots among those that have jobs. */
  const heartbeat = async (): Promise<void> => {
    const left = [...consumers].flatMap(([name, { reasonForLeaving }]) =>
      reasonForLeaving ? [[name, reasonForLeaving]] : [],
    );
    const { identity: repository, has } = clone;
    const info = { version: VERSION, name: node.name, repository, has, concurrency, out: Object.fromEntries(left) };
    const [names] = await Promise.all([listBatches(server, repository), registerNode(server, id, info)]);
    for (const name of signal.aborted ? [] : names)
      if (!consumers.has(name)) consumers.set(name, new QueueConsumer(new RemoteQueue(server, repository, name), node));
    await Promise.all(
      [...consumers.values()].map(async (consumer) => (await consumer.refresh()) || close(consumer, true)),
    );
    const busy = [...consumers.values()].filter(({ hasJobs }) => hasJobs).length;
    for (const consumer of consumers.values()) consumer.adjust(Math.ceil(concurrency / Math.max(1, busy)));
  };

  try {
    await removeAbandonedCheckouts(manager).catch(warn);
    for (const warning of (await inspectServer(server)).warnings) log(`Warning: ${warning}`);
    await heartbeat();
    log(`Listening on ${server.address} for batches of ${clone.repository.root}, ${concurrency} at a time.`);
    while (await sleep(HEARTBEAT_MS, true, { signal }).catch(ignore))
      await unlessAborted(signal, heartbeat()).catch(warn);
  } finally {
    for (const consumer of consumers.values()) close(consumer, false);
    await Promise.allSettled([
      within(UNREGISTER_MS, unregisterNode(server, id)),
      within(RETURN_JOBS_MS, closing.onIdle()),
    ]);
    server.redis.disconnect();
  }
}
