import type { Port } from "../../protocol/endpoints.ts";

/** What runs the worker code: a thread or a child process. */
export interface Host {
  readonly port: Port;
  /** Says how the worker ended, as a phrase that can follow "The worker". Never rejects. */
  readonly exited: Promise<string>;
  /** Answers even while the worker spins. Undefined when it cannot be measured. */
  memoryBytes(): Promise<number | undefined>;
  kill(): void;
}
