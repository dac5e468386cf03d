import { messageOf } from "../../../shared/errors.ts";
import { plural } from "../../../shared/text/wording.ts";
import { type Clone, offerCode } from "../code.ts";
import { listNodes } from "../redis/node-registry.ts";
import type { RemoteQueue } from "../redis/remote-queue.ts";
import type { RedisServer } from "../redis/server.ts";
import type { NodeInfo } from "../wire.ts";

/** When every node has left the batch, the batch waits this long for another before it halts. */
const AWAIT_NODE_MS = 15_000;
/** Nodes need a moment to register again after the server was down, so their absence is not reported at once. */
const CHECKS_UNTIL_MISSED = 5;

/** Watches the worker nodes: sends each the code that it lacks, and tells the user when one leaves or none is there. */
export class NodeMonitor {
  nodes: NodeInfo[] = [];
  readonly #server: RedisServer;
  readonly #clone: Clone;
  readonly #notify: (message: string) => void;
  /** The clones that were offered the code, each with the reason if it could not be sent. */
  readonly #offered = new Map<string, string | undefined>();
  readonly #reported = new Set<string>();
  #otherNodes = 0;
  #checksUntilMissed = 0;
  #allOutSince: number | undefined;

  constructor(server: RedisServer, clone: Clone, notify: (message: string) => void) {
    this.#server = server;
    this.#clone = clone;
    this.#notify = notify;
  }

  /** The warning to show while no node is registered for this repository. */
  get absence(): string | undefined {
    if (this.nodes.length > 0) return undefined;
    const others =
      this.#otherNodes > 0 ? ` for this repository (${plural(this.#otherNodes, "worker node")} for others)` : "";
    return `No worker node is listening on ${this.#server.address}${others}. The batch waits for one: run "subagents worker --queue URL" in a clone.`;
  }

  async refresh(): Promise<void> {
    const all = await listNodes(this.#server);
    this.nodes = all.filter(({ repository }) => repository === this.#clone.identity);
    this.#otherNodes = all.length - this.nodes.length;
  }

  /** Resolves to the reason if the batch cannot go on. */
  async check(remoteQueue: RemoteQueue, snapshot: string): Promise<string | undefined> {
    if (this.nodes.length > 0) this.#checksUntilMissed = CHECKS_UNTIL_MISSED;
    await this.refresh();
    if (this.absence) {
      this.#checksUntilMissed--;
      if (this.#checksUntilMissed === 0) this.#notify(this.absence);
    }
    const reasons: string[] = [];
    for (const { name, has, out } of this.nodes) {
      const reason = out[remoteQueue.name] ?? (await this.#offerCodeTo(remoteQueue, snapshot, has));
      if (!reason) continue;
      reasons.push(reason);
      const message = `The worker node on ${name} is out of this batch: ${reason}`;
      if (!this.#reported.has(message)) this.#notify(message);
      this.#reported.add(message);
    }
    const isAllOut = reasons.length > 0 && reasons.length === this.nodes.length;
    if (!isAllOut) {
      this.#allOutSince = undefined;
      return undefined;
    }
    this.#allOutSince ??= performance.now();
    return performance.now() - this.#allOutSince > AWAIT_NODE_MS ? reasons[0] : undefined;
  }

  /** Resolves to the reason if that clone cannot be given the code. */
  async #offerCodeTo(remoteQueue: RemoteQueue, snapshot: string, has: string[]): Promise<string | undefined> {
    const clone = has.join();
    if (this.#offered.has(clone)) return this.#offered.get(clone);
    try {
      await offerCode(this.#clone, remoteQueue, snapshot, has);
      this.#offered.set(clone, undefined);
    } catch (error) {
      this.#offered.set(clone, messageOf(error));
    }
    return this.#offered.get(clone);
  }
}
