import { ignore, messageOf } from "../../shared/errors.ts";
import { plural } from "../../text/wording.ts";
import { type Clone, offerCode } from "../code.ts";
import { listNodes } from "../redis/node-registry.ts";
import type { RemoteQueue } from "../redis/remote-queue.ts";
import type { RedisServer } from "../redis/server.ts";
import type { NodeInfo } from "../wire.ts";

/** When every worker has taken itself out, another has this long to turn up. */
const PATIENCE_MS = 15_000;
/** When the server has been away, its workers need a moment to say that they are still there. */
const LOOKS_UNTIL_MISSED = 5;

/** Keeps the starter's eye on the workers: sends each the code that it lacks, and says who is missing or out. */
export class NodeMonitor {
  workers: NodeInfo[] = [];
  readonly #server: RedisServer;
  readonly #clone: Clone;
  readonly #tell: (news: string) => void;
  /** The clones that were offered the code, each with the reason if it could not be sent. */
  readonly #served = new Map<string, string | undefined>();
  readonly #told = new Set<string>();
  #otherNodes = 0;
  #looksUntilMissed = 0;
  #allOutSince: number | undefined;

  constructor(server: RedisServer, clone: Clone, tell: (news: string) => void) {
    this.#server = server;
    this.#clone = clone;
    this.#tell = tell;
  }

  /** Present while nobody listens. */
  get absence(): string | undefined {
    if (this.workers.length > 0) return undefined;
    const others =
      this.#otherNodes > 0 ? ` for this repository (${plural(this.#otherNodes, "worker")} for others)` : "";
    return `No worker is listening on ${this.#server.address}${others}. The batch waits for one: run "subagents worker --queue URL" in a clone.`;
  }

  async count(): Promise<void> {
    const all = await listNodes(this.#server);
    this.workers = all.filter(({ repository }) => repository === this.#clone.identity);
    this.#otherNodes = all.length - this.workers.length;
  }

  /** Resolves to the reason if the batch cannot go on. */
  async look(remoteQueue: RemoteQueue, snapshot: string): Promise<string | undefined> {
    if (this.workers.length > 0) this.#looksUntilMissed = LOOKS_UNTIL_MISSED;
    await this.count();
    if (this.absence && --this.#looksUntilMissed === 0) this.#tell(this.absence);
    const reasons: string[] = [];
    for (const { name, has, out } of this.workers) {
      const reason = out[remoteQueue.name] ?? (await this.#serve(remoteQueue, snapshot, has));
      if (!reason) continue;
      reasons.push(reason);
      const news = `The worker on ${name} is out of this batch: ${reason}`;
      if (!this.#told.has(news)) this.#tell(news);
      this.#told.add(news);
    }
    const isAllOut = reasons.length > 0 && reasons.length === this.workers.length;
    this.#allOutSince = isAllOut ? (this.#allOutSince ?? performance.now()) : undefined;
    return this.#allOutSince && performance.now() - this.#allOutSince > PATIENCE_MS ? reasons[0] : undefined;
  }

  /** Resolves to the reason if that clone cannot be given the code. */
  async #serve(remoteQueue: RemoteQueue, snapshot: string, has: string[]): Promise<string | undefined> {
    const clone = has.join();
    if (!this.#served.has(clone))
      this.#served.set(clone, await offerCode(this.#clone, remoteQueue, snapshot, has).then(ignore, messageOf));
    return this.#served.get(clone);
  }
}
