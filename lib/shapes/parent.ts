import type { Api, AssistantMessage, Model, ProviderResponse } from "@earendil-works/pi-ai";
import type { ExtensionUIContext, ModelRegistry } from "@earendil-works/pi-coding-agent";
import type { ParentFlags, ParentTools, ThinkingLevel } from "../../protocol/job.ts";

export type Dialogs = Pick<ExtensionUIContext, "confirm" | "select" | "input">;

/** What a child inherits, captured at launch. Nothing here goes stale when Pi replaces its session. */
export interface Parent extends Services {
  sessionId: string | undefined;
  cwd: string;
  trusted: boolean;
  model: Model<Api> | undefined;
  thinking: ThinkingLevel;
  tools: ParentTools;
  flags: ParentFlags;
}

/** The part of a parent that is not data. It goes to a run beside its plan. */
export interface Services {
  models: ModelRegistry;
  /** Absent when there is no user to ask. */
  dialogs?: Dialogs;
  /** Present for a batch's runs. */
  pace?: Pace;
  /** Closes what providers keep open for a session, such as a WebSocket. */
  closeConnections?(sessionId: string): void;
}

export interface Pace {
  /** Makes the request when it may go, and again if it is told to wait. */
  send(exchange: () => Promise<Exchange>, signal: AbortSignal): Promise<Exchange>;
}

export interface Exchange {
  /** As much of the answer as came, if the request was aborted. */
  message: AssistantMessage | undefined;
  response: ProviderResponse | undefined;
}
