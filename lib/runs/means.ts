import type { Turnstile } from "../../protocol/turnstile.ts";
import type { Archive } from "../archive/archive.ts";
import type { Installation } from "../launch/installation.ts";
import type { Pool } from "../pool/pool.ts";
import type { WorkerKind } from "../shapes/options.ts";
import type { WorktreePool } from "../worktrees/pool.ts";
import type { Delegation } from "./delegation.ts";

/** What a manager lends each of its runs. */
export interface Means {
  pool(kind: WorkerKind): Pool;
  worktrees: WorktreePool;
  archive: Archive;
  installation: Installation;
  delegation: Delegation;
  /** Bounds a batch's runs that have moved to processes of their own. */
  alone: Turnstile;
}
