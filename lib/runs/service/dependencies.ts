import type { WorkerKind } from "../../domain/options.ts";
import type { Installation } from "../../pi/installation.ts";
import type { RunStore } from "../../store/run-store.ts";
import type { Pool } from "../../system/pool/pool.ts";
import type { WorktreePool } from "../../worktrees/pool.ts";
import type { Delegation } from "./delegation.ts";

/** What a manager gives each of its runs. */
export interface RunDependencies {
  pool(kind: WorkerKind): Pool;
  worktrees: WorktreePool;
  store: RunStore;
  installation: Installation;
  delegation: Delegation;
}
