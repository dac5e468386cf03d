// Where each task's latest checkpoint waits on the server. Only the machine that took the task last may write there.

import type { Parcel } from "./parcel.ts";
import type { Posting } from "./posting.ts";
import { Checkpoint, parse } from "./wire.ts";

/** BullMQ's lease proves the right to take a task. */
const TAKE = `
local batch, run, _, lock = unpack(KEYS)
if redis.call("EXISTS", batch) == 0 or redis.call("GET", lock) ~= ARGV[1] then return 0 end
redis.call("HSET", run, "holder", ARGV[2])
return 1`;

/**
 * The holder may write even when its lease has run out, as it does while the server is down, until another takes over.
 * To send the same write twice does no harm.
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

/** What is new since the last write. */
export interface Entry {
  checkpoint: Checkpoint;
  /** Where in the transcript these lines go. */
  offset: number;
  lines: Buffer;
  /** Absent if the work is as it was. */
  bundle: Buffer | undefined;
}

export class Journal {
  readonly #posting: Posting;
  readonly #keys: [batch: string, run: string, transcript: string, lock: string];

  constructor(posting: Posting, id: string) {
    this.#posting = posting;
    this.#keys = [posting.key("batch"), posting.key("run", id), posting.key("transcript", id), posting.key(id, "lock")];
  }

  async take(token: string, holder: string): Promise<boolean> {
    return (await this.#posting.server.redis.eval(TAKE, this.#keys.length, ...this.#keys, token, holder)) === 1;
  }

  holder(): Promise<string | null> {
    return this.#posting.server.redis.hget(this.#keys[1], "holder");
  }

  /** The starter writes as the empty holder, and so only until a machine has taken the task. */
  async write(holder: string, { checkpoint, offset, lines, bundle }: Entry): Promise<"written" | "fenced" | "gap"> {
    const args = [holder, JSON.stringify(checkpoint), offset, lines, Number(!!bundle), bundle ?? ""];
    return (await this.#posting.server.redis.eval(WRITE, this.#keys.length, ...this.#keys, ...args)) as "written";
  }

  async read(): Promise<Parcel | undefined> {
    const [, run, transcript] = this.#keys;
    const reads = this.#posting.server.redis.multi().hmgetBuffer(run, "checkpoint", "bundle").getBuffer(transcript);
    const answers = (await reads.exec())?.map(([error, answer]) => (error ? Promise.reject(error) : answer)) ?? [];
    const [[text, bundle], lines] = (await Promise.all(answers)) as [(Buffer | null)[], Buffer | null];
    if (!text) return undefined;
    const checkpoint = parse(Checkpoint, "a result", text);
    return { checkpoint, transcript: lines ?? Buffer.alloc(0), bundle: bundle ?? Buffer.alloc(0) };
  }

  async remove(): Promise<void> {
    await this.#posting.server.redis.unlink(this.#keys.slice(1, 3));
  }
}
