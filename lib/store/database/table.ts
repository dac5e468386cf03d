import type { Database } from "./database.ts";

/** The values under one prefix of the store's keys. */
export class KeyValueTable<T> {
  readonly #open: () => Promise<Database>;
  readonly #prefix: string;

  constructor(open: () => Promise<Database>, prefix: string) {
    this.#open = open;
    this.#prefix = prefix;
  }

  async get(key: string): Promise<T | undefined> {
    const db = await this.#open();
    db.refresh();
    return db.get([this.#prefix, key]);
  }

  async values(): Promise<T[]> {
    return [...(await this.#open()).valuesUnder<T>([this.#prefix])];
  }

  /** Sets the key, or removes it if the value is undefined. */
  async put(key: string, value: T | undefined): Promise<void> {
    await (await this.#open()).putAll([[[this.#prefix, key], value]]);
  }

  async removeIf(key: string, test: (current: T | undefined) => boolean): Promise<void> {
    const db = await this.#open();
    await db.transact((put) => {
      if (test(db.get([this.#prefix, key]))) put([this.#prefix, key], undefined);
    });
  }
}
