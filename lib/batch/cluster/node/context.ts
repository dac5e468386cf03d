import type PQueue from "p-queue";
import type { Sandbox } from "../../../domain/options.ts";
import type { Parent } from "../../../domain/parent.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import type { Clone } from "../code.ts";

export interface NodeOptions {
  manager: Manager;
  parent: Parent;
  concurrency: number;
  runsPerWorker: number;
  /** The node's own. If it is on, every job has it, and none can add a path to write. */
  sandbox: Sandbox;
  log(text: string): void;
}

/** What all the batches on one node share. */
export interface NodeContext extends NodeOptions {
  /** The host's name. */
  name: string;
  clone: Clone;
  /** Limits the jobs of all its batches together. */
  slots: PQueue;
  /** By run ID, the function to call when that run makes progress. */
  onProgress: Map<string, () => void>;
}
