import type { Plan } from "../config/plan.ts";
import type { Parent } from "../domain/parent.ts";
import { ignore } from "../shared/errors.ts";

/** What a local model is given for a key, such as "placeholder". To mask it would spoil answers. */
const STAND_IN = /^(.{0,7}|[a-z]{0,15})$/i;

/** Keeps a machine's keys off the queue: a provider may quote one that it refuses, and a command may print one. */
export class Redactor {
  readonly #secrets = new Set<string>();

  async learn({ session, fallbacks }: Plan, { models }: Parent): Promise<void> {
    for (const { model } of [session, ...fallbacks]) {
      const key = await models.getApiKeyForProvider(model.provider).catch(ignore);
      if (key && !STAND_IN.test(key)) this.#secrets.add(key);
    }
  }

  /** The text keeps its length in bytes. */
  redact(text: string): string {
    return [...this.#secrets].reduce((masked, key) => masked.replaceAll(key, "*".repeat(Buffer.byteLength(key))), text);
  }
}
