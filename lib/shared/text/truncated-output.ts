import { StreamMask } from "./secrets.ts";

/** Keep both ends of the output: a compiler's first error is at the start, and a test summary at the end. */
const HEAD_BYTES = 4000;
const TAIL_BYTES = 12_000;

/** Keeps only the start and the end of a command's output. Credentials are masked first, so that no cut splits one. */
export class TruncatedOutput {
  #head: Buffer = Buffer.alloc(0);
  #tail: Buffer = Buffer.alloc(0);
  #bytes = 0;
  readonly #masking = new StreamMask();

  add(raw: Buffer): void {
    const chunk = Buffer.from(this.#masking.add(raw.toString("latin1")), "latin1");
    const room = HEAD_BYTES - this.#head.length;
    this.#bytes += chunk.length;
    if (room > 0) this.#head = Buffer.concat([this.#head, chunk.subarray(0, room)]);
    this.#tail = Buffer.concat([this.#tail, chunk.subarray(room)]).subarray(-TAIL_BYTES);
  }

  toString(): string {
    const skipped = this.#bytes - this.#head.length - this.#tail.length;
    const gap = Buffer.from(skipped > 0 ? `\n[${skipped} bytes left out]\n` : "");
    return Buffer.concat([this.#head, gap, this.#tail, Buffer.from(this.#masking.rest, "latin1")]).toString();
  }
}
