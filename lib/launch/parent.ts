import { join } from "node:path";
import type { Api, Model } from "@earendil-works/pi-ai";
import type { ExtensionUIContext, ModelRegistry } from "@earendil-works/pi-coding-agent";
import type { ParentFlags, ParentTools, ThinkingLevel } from "../../protocol/job.ts";

export type Dialogs = Pick<ExtensionUIContext, "confirm" | "select" | "input">;

/** What a child inherits, captured at launch. Nothing here goes stale when Pi replaces its session. */
export interface Parent {
  sessionId: string | undefined;
  cwd: string;
  trusted: boolean;
  model: Model<Api> | undefined;
  thinking: ThinkingLevel;
  tools: ParentTools;
  flags: ParentFlags;
  models: ModelRegistry;
  /** Absent when there is no user to ask. */
  dialogs?: Dialogs;
  /** Closes what providers keep open for a session, such as a WebSocket. */
  closeConnections?(sessionId: string): void;
}

/** Where settings and roles are looked for. */
export interface Place {
  agentDir: string;
  cwd: string;
  trusted: boolean;
}

/** The global directory, and then the project's if it is trusted. */
export function homesOf({ agentDir, cwd, trusted }: Place): string[] {
  return trusted ? [agentDir, join(cwd, ".pi")] : [agentDir];
}
