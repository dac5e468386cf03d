import type { BackendKind } from "../backend.ts";
import { LOCAL } from "../local-backend.ts";
import type { BatchSettings } from "../task.ts";

/** The queue's code, with BullMQ and the Redis client, is loaded only for a batch that uses it. */
export async function backendFor({ queue }: BatchSettings): Promise<BackendKind> {
  return queue ? (await import("./coordinator/coordinator.ts")).queueBackend(queue) : LOCAL;
}
