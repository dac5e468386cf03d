// Stores each job's latest checkpoint on the server. Only its holder, the execution that took the job last, may write it.

import type { Checkpoint } from "../checkpoint.ts";
import { CheckpointSummary, parse } from "../wire.ts";
import type { RemoteQueue } from "./remote-queue.ts";

/** The holder of a job that no node has taken yet. */
export const COORDINATOR = "";

/** Makes an execution the holder, if it has BullMQ's lock on the job. */
const TAKE = `
local batch, run, _, lock = unpack(KEYS)
if redis.call("EXISTS", batch) == 0 or redis.call("GET", lock) ~= ARGV[1] then return 0 end
redis.call("HSET", run, "holder", ARGV[2])
return 1`;

/**
 * The holder may write even when its lease has run out, as it does while the server is down, until another takes over.
 * Sending the same write twice does no harm.
 */
const WRITE = `
local batch, run, transcript = unpack(KEYS)
local holder, checkpoint, offset, lines, hasBundle, bundle = unpack(ARGV)
if redis.call("EXISTS", batch) == 0 or (redis.call("HGET", run, "holder") or "") ~= holder then return "fenced" end
if redis.call("STRLEN", transcript) < tonumber(offset) then return "gap" end
if offset == "0" then redis.call("SET", transcript, lines) else redis.call("SETRANGE", transcript, offset, lines) end
redis.call("HSET", run, "checkpoint", checkpoint)
if hasBundle == "1" then redis.call("HSET", run, "bundle", bundle) end
return "written"`;

/** A script and not MULTI, which a server that is out of memory refuses even for reads. */
const READ = `
return { redis.call("HGET", KEYS[1], "checkpoint"), redis.call("HGET", KEYS[1], "bundle"), redis.call("GET", KEYS[2]) }`;

/** What is new since the last write. */
interface CheckpointDelta {
  summary: CheckpointSummary;
  /** Where in the transcript these lines go. */
  offset: number;
  lines: Buffer;
  /** Absent if the run's edits have not changed. */
  bundle: Buffer | undefined;
}

/** `fenced` means that another is the holder, and `gap` that the server lacks the transcript before `offset`. */
type WriteAnswer = "written" | "fenced" | "gap";

export class CheckpointStore {
  readonly #remoteQueue: RemoteQueue;
  readonly #keys: [batch: string, run: string, transcript: string, lock: string];

  constructor(remoteQueue: RemoteQueue, id: string) {
    this.#remoteQueue = remoteQueue;
    this.#keys = [
      remoteQueue.key("batch"),
      remoteQueue.key("run", id),
      remoteQueue.key("transcript", id),
      remoteQueue.key(id, "lock"),
    ];
  }

  async take(token: string, holder: string): Promise<boolean> {
    return (await this.#remoteQueue.server.redis.eval(TAKE, this.#keys.length, ...this.#keys, token, holder)) === 1;
  }

  holder(): Promise<string | null> {
    const [, run] = this.#keys;
    return this.#remoteQueue.server.redis.hget(run, "holder");
  }

  async write(holder: string, { summary, offset, lines, bundle }: CheckpointDelta): Promise<WriteAnswer> {
    const args = [holder, JSON.stringify(summary), offset, lines, Number(!!bundle), bundle ?? ""];
    return (await this.#remoteQueue.server.redis.eval(WRITE, this.#keys.length, ...this.#keys, ...args)) as WriteAnswer;
  }

  async read(): Promise<Checkpoint | undefined> {
    const [, run, transcript] = this.#keys;
    const answer = await this.#remoteQueue.server.redis.callBuffer("EVAL", READ, 2, run, transcript);
    const [text, bundle, lines] = answer as (Buffer | null)[];
    if (!text) return undefined;
    const summary = parse(CheckpointSummary, "a result", text);
    return { summary, transcript: lines ?? Buffer.alloc(0), bundle: bundle ?? Buffer.alloc(0) };
  }

  async remove(): Promise<void> {
    const [, run, transcript] = this.#keys;
    await this.#remoteQueue.server.redis.unlink(run, transcript);
  }
}
