import type { WorkerKind } from "../../domain/options.ts";
import type { Owner } from "../../domain/owner.ts";
import type { Installation } from "../../pi/installation.ts";
import { Pool } from "../../system/pool/pool.ts";
import { WorktreePool } from "../../worktrees/pool.ts";

/** What a manager keeps warm between runs: worktrees, and each kind of worker from when it is first wanted. */
export class Pools {
  readonly worktrees: WorktreePool;
  readonly #workers = new Map<WorkerKind, Pool>();
  readonly #workerModules: string[];

  constructor({ storageDir, workerModules }: Installation, owner: Owner) {
    this.worktrees = new WorktreePool(storageDir, owner);
    this.#workerModules = workerModules;
  }

  workers(kind: WorkerKind): Pool {
    const pool = this.#workers.get(kind) ?? new Pool(kind, this.#workerModules);
    this.#workers.set(kind, pool);
    return pool;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#workers.values(), this.worktrees].map((pool) => pool.close()));
  }
}
