import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Parent } from "../../domain/parent.ts";
import type { Manager } from "../../runs/manager.ts";
import { unlessAborted, within } from "../../shared/async.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { Turnstile } from "../../shared/semaphore.ts";
import { findClone } from "../code.ts";
import { listBatches, registerNode, unregisterNode } from "../redis/node-registry.ts";
import { RemoteQueue } from "../redis/remote-queue.ts";
import { connect, inspectServer } from "../redis/server.ts";
import { VERSION } from "../wire.ts";
import { type NodeContext, QueueConsumer } from "./consumer.ts";
import { removeAbandonedCheckouts } from "./snapshot-checkout.ts";

const LOOK_MS = 250;
/** If the server is away for longer, the tasks go on from their last checkpoints once their leases have run out. */
const HAND_BACK_MS = 15_000;
const RESIGN_MS = 1000;

interface Service {
  url: string;
  manager: Manager;
  parent: Parent;
  concurrency: number;
  runsPerWorker: number;
  say(text: string): void;
}

/** Works on every batch of this repository that the queue has or gets, until the signal aborts. */
export async function runNode({ url, ...service }: Service, signal: AbortSignal): Promise<void> {
  const { manager, concurrency, say } = service;
  const clone = await findClone(service.parent.cwd, "start the worker in a clone");
  const server = await connect(url, say);
  const slots: Turnstile = new Turnstile(() => slots.inside < concurrency);
  // What fails because the worker is leaving is no news.
  const tell = (text: string): void => void (signal.aborted || say(text));
  const node: NodeContext = { ...service, say: tell, name: hostname(), clone, slots, watchers: new Map() };
  manager.on("progress", ({ id }) => node.watchers.get(id)?.());
  const id = randomUUID();
  const consumers = new Map<string, QueueConsumer>();
  const ending = new Set<Promise<unknown>>();

  let lastWarning: string | undefined;
  const warn = (error: unknown): void => {
    if (messageOf(error) !== lastWarning) say(`Warning: ${messageOf(error)}`);
    lastWarning = messageOf(error);
  };
  const end = (consumer: QueueConsumer, isGone: boolean): void => {
    consumers.delete(consumer.remoteQueue.name);
    const ended: Promise<unknown> = consumer
      .end(isGone)
      .catch(warn)
      .finally(() => ending.delete(ended));
    ending.add(ended);
  };
  const look = async (): Promise<void> => {
    const out = Object.fromEntries([...consumers].flatMap(([name, { out }]) => (out ? [[name, out]] : [])));
    const { identity: repository, has } = clone;
    const info = { version: VERSION, name: node.name, repository, has, concurrency, out };
    const [names] = await Promise.all([listBatches(server, repository), registerNode(server, id, info)]);
    for (const name of signal.aborted ? [] : names)
      if (!consumers.has(name)) consumers.set(name, new QueueConsumer(new RemoteQueue(server, repository, name), node));
    await Promise.all([...consumers.values()].map(async (consumer) => (await consumer.look()) || end(consumer, true)));
    const share = Math.ceil(
      concurrency / Math.max(1, [...consumers.values()].filter(({ isWanted }) => isWanted).length),
    );
    for (const consumer of consumers.values()) consumer.follow(share);
  };

  try {
    await removeAbandonedCheckouts(manager.store).catch(warn);
    for (const warning of (await inspectServer(server)).warnings) say(`Warning: ${warning}`);
    await look();
    say(`Listening on ${server.address} for batches of ${clone.repository.root}, ${concurrency} at a time.`);
    while (await sleep(LOOK_MS, true, { signal }).catch(ignore)) await unlessAborted(signal, look()).catch(warn);
  } finally {
    for (const consumer of consumers.values()) end(consumer, false);
    await Promise.allSettled([
      within(RESIGN_MS, unregisterNode(server, id)),
      within(HAND_BACK_MS, Promise.all(ending)),
    ]);
    server.redis.disconnect();
  }
}
