import type { Sdk } from "../../shared/pi/sdk.ts";

/** An attempt's file locks. They use the parent Pi's mutation queue, so they exclude the parent's edits too. */
export class FileLocks {
  readonly #sdk: Sdk;
  readonly #releases = new Map<number, () => void>();

  constructor(sdk: Sdk) {
    this.#sdk = sdk;
  }

  /** Resolves when the lock is acquired. */
  acquire(callId: number, path: string): Promise<void> {
    const released = Promise.withResolvers<void>();
    this.#releases.set(callId, released.resolve);
    return new Promise((granted, refused) => {
      const keep = (): Promise<void> => {
        granted();
        return released.promise;
      };
      this.#sdk.withFileMutationQueue(path, keep).catch(refused);
    });
  }

  release(callId: number): void {
    this.#releases.get(callId)?.();
    this.#releases.delete(callId);
  }

  /** Call it once the attempt's worker can write no more. */
  releaseAll(): void {
    for (const callId of this.#releases.keys()) this.release(callId);
  }
}
