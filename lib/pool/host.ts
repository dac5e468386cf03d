import * as v from "valibot";
import type { Port } from "../../protocol/endpoints.ts";

export const WorkerKind = v.picklist(["thread", "process"]);
export type WorkerKind = v.InferOutput<typeof WorkerKind>;

/**
 * A worker's young generation. V8's default would add 12 MB to each, and makes a boot no faster. One run is served
 * well by the least that V8 takes, while dozens in one worker would spend a tenth more CPU on collections.
 */
export const YOUNG_GENERATION_MB = { alone: 3, shared: 6 };

/** Whether a pool's workers are meant for one run each, or for many. */
export type Tenancy = keyof typeof YOUNG_GENERATION_MB;

/** What runs the worker code: a thread or a child process. */
export interface Host {
  readonly port: Port;
  /** Says how the worker ended, as a phrase that can follow "The worker". Never rejects. */
  readonly exited: Promise<string>;
  /** Answers even while the worker spins. Undefined when it cannot be measured. */
  memoryBytes(): Promise<number | undefined>;
  kill(): void;
}
