import type { Plan } from "../config/plan.ts";
import type { Parent } from "../domain/parent.ts";
import { ignore } from "../shared/errors.ts";

/** Dummy keys, such as a local model's "placeholder". They are ordinary words, so masking them would spoil answers. */
const DUMMY_KEY = /^(.{0,7}|[a-z]{0,15})$/i;

/** Keeps a machine's keys off the queue: a provider may quote one that it refuses, and a command may print one. */
export class Redactor {
  readonly #secrets = new Set<string>();

  async learn({ session, fallbacks }: Plan, { models }: Parent): Promise<void> {
    for (const { model } of [session, ...fallbacks]) {
      const key = await models.getApiKeyForProvider(model.provider).catch(ignore);
      if (key && !DUMMY_KEY.test(key)) this.#secrets.add(key);
    }
  }

  /** The text keeps its length in bytes. */
  redact(text: string): string {
    return [...this.#secrets].reduce((masked, key) => masked.replaceAll(key, "*".repeat(Buffer.byteLength(key))), text);
  }
}
