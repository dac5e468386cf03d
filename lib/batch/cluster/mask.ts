import { ignore } from "../../../protocol/errors.ts";
import type { Plan } from "../../launch/plan.ts";
import type { Parent } from "../../shapes/parent.ts";

/** A shorter key is a stand-in, and likely to be a word. */
const SHORTEST_SECRET = 8;

/** Keeps a machine's keys off the queue: a provider may quote one that it refuses, and a command may print one. */
export class Mask {
  readonly #secrets = new Set<string>();

  async learn({ session, fallbacks }: Plan, { models }: Parent): Promise<void> {
    for (const { model } of [session, ...fallbacks]) {
      const key = await models.getApiKeyForProvider(model.provider).catch(ignore);
      if (key && key.length >= SHORTEST_SECRET) this.#secrets.add(key);
    }
  }

  /** The text keeps its length in bytes. */
  over(text: string): string {
    return [...this.#secrets].reduce((masked, key) => masked.replaceAll(key, "*".repeat(Buffer.byteLength(key))), text);
  }
}
