// Connects to the server, and finds the batch's queue from an earlier invocation or prepares a new one.

import { randomUUID } from "node:crypto";
import type { Amount } from "../../../domain/batch.ts";
import type { Parent } from "../../../domain/parent.ts";
import { invalid } from "../../../shared/input/issues.ts";
import { snapshotOf } from "../../../worktrees/create/start.ts";
import type { BatchContext } from "../../backend.ts";
import { type Clone, findClone, likelyCommits, offerCode } from "../code.ts";
import { type QueueStatus, RemoteQueue } from "../redis/remote-queue.ts";
import { connect, inspectServer, type RedisServer } from "../redis/server.ts";
import { type BatchHeader, VERSION } from "../wire.ts";
import { NodeMonitor } from "./node-monitor.ts";

const CHANGED =
  "Your files have changed since the batch was queued. Its tasks see them as they were, unless you stop it and run it again.";

export interface PreparedQueue {
  clone: Clone;
  remoteQueue: RemoteQueue;
  nodeMonitor: NodeMonitor;
  header: BatchHeader;
  /** Present if an earlier invocation left the batch on the queue. */
  status: QueueStatus | undefined;
  warnings: string[];
  /** Writes the batch's header and code to the server. Until it is called, nothing has been changed. */
  publish(spentBefore: Amount): Promise<void>;
  /** Removes the batch from the server, and forgets that it was there. */
  remove(): Promise<void>;
}

export async function prepareQueue(url: string, context: BatchContext): Promise<PreparedQueue> {
  const unchecked = checkPermissionExtensions(context.parent);
  const clone = await findClone(context.parent.cwd, "run the batch without --queue");
  const server = await connect(url, context.notify);
  const prepared = await prepare(server, clone, context).catch((error) => {
    server.redis.disconnect();
    throw error;
  });
  return { ...prepared, warnings: [...unchecked, ...prepared.warnings] };
}

/** A node runs only its own extensions. Those of a live conversation may hold rules in memory, so they refuse the batch. */
function checkPermissionExtensions({ permissions, tools }: Parent): string[] {
  const permissionState = permissions?.permissionState();
  const paths = new Set([...(permissionState?.extensions ?? []), ...(tools.replaced ?? []).map(({ path }) => path)]);
  if (paths.size === 0) return [];
  const problem = `These extensions rule on tool calls here, and cannot on a queue's worker nodes: ${[...paths].join(", ")}`;
  if (permissionState?.isLive) throw invalid(`${problem}. Run the batch without --queue, or from a shell outside Pi`);
  return [`${problem}. Install them there too.`];
}

async function prepare(server: RedisServer, clone: Clone, context: BatchContext): Promise<PreparedQueue> {
  const { batch, parent, manager, settings, concurrency, notify } = context;
  const { address } = server;
  const location = batch.stored.queueLocation;
  const earlier = location && new RemoteQueue(server, clone.identity, location.name);
  const nodeMonitor = new NodeMonitor(server, clone, notify);
  const [status, present, { warnings }] = await Promise.all([
    settings.fresh ? undefined : earlier?.read(),
    snapshotOf(clone.repository.root, manager.installation.storageDir),
    inspectServer(server),
    nodeMonitor.refresh(),
  ]);
  // A batch that starts anew gets a new name, so that no node confuses it with the earlier one.
  const remoteQueue = status && earlier ? earlier : new RemoteQueue(server, clone.identity, randomUUID());
  const snapshot = status?.header.snapshot ?? present;
  const { maxCostUsd, maxTokens, keepGoing, retryFailed } = settings;
  const header: BatchHeader = {
    version: VERSION,
    snapshot,
    prefix: clone.repository.prefix,
    trusted: !!parent.approved,
    maxCostUsd,
    maxTokens,
    concurrency: settings.concurrency,
    keepGoing,
    retryFailed,
    isRecalled: false,
  };

  if ((await clone.git.changedFiles(snapshot, present)).length > 0) warnings.push(CHANGED);
  if (!status && location && location.address !== address)
    warnings.push(`The batch was last on ${location.address}. What is still there will not be collected.`);
  if (nodeMonitor.absence) warnings.push(nodeMonitor.absence);

  // Results are built on the snapshot, which no branch holds, so `git gc` would strand those that are still queued.
  const snapshotRef = `refs/subagent-batches/${batch.stored.id}`;
  const remove = async (): Promise<void> => {
    await remoteQueue.remove();
    await batch.stored.setQueueLocation(undefined);
    await clone.git.updateRefs([[snapshotRef, undefined]]);
  };
  const publish = async (spentBefore: Amount): Promise<void> => {
    await clone.git.updateRefs([[snapshotRef, snapshot]]);
    if (earlier && earlier !== remoteQueue) await earlier.remove().finally(() => earlier.queue.close());
    // The code goes first, since this process may be gone by the time a node asks for it.
    await nodeMonitor.check(remoteQueue, snapshot);
    if (nodeMonitor.absence) await offerCode(clone, remoteQueue, snapshot, await likelyCommits(clone));
    await batch.stored.setQueueLocation({ name: remoteQueue.name, address });
    await remoteQueue.open(header, concurrency, spentBefore);
  };
  return { clone, remoteQueue, nodeMonitor, header, status, warnings, publish, remove };
}
