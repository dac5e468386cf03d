import { type CheckedTask, digest } from "../task.ts";

/**
 * Draws tasks at random, by ranking them on a hash. The same batch always gets the same order, so repeating a sample
 * costs nothing, and a larger one includes it.
 */
export class Sample {
  readonly #size: number;
  readonly #seed: string;
  readonly #ranks: [rank: string, position: number][] = [];
  #chosen: Set<number> | undefined;

  constructor(size: number, seed: string) {
    this.#size = size;
    this.#seed = seed;
  }

  add({ identity, from }: CheckedTask): void {
    this.#ranks.push([digest([this.#seed, identity]), from.position]);
  }

  /** Call it only when every task has been added. */
  has(position: number): boolean {
    this.#chosen ??= new Set(
      this.#ranks
        .sort(([a], [b]) => (a < b ? -1 : 1))
        .slice(0, this.#size)
        .map(([, at]) => at),
    );
    return this.#chosen.has(position);
  }
}
