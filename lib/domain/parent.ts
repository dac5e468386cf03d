import type { Api, AssistantMessage, Model, Usage } from "@earendil-works/pi-ai";
import type { ModelRegistry, SessionEntry } from "@earendil-works/pi-coding-agent";
import type { ParentFlags, ParentTools, Selectors, ThinkingLevel } from "../../protocol/job.ts";
import type { Ending } from "../../protocol/outcome.ts";
import type { Checkout } from "./checkout.ts";
import type { Ask, PermissionChecker } from "./permissions.ts";

/** What a child inherits, captured at launch. Nothing here goes stale when Pi replaces its session. */
export type Parent = ParentFacts & Services;

export interface ParentFacts {
  sessionId: string | undefined;
  cwd: string;
  /** Whether Pi reads the project's files. */
  trusted: boolean;
  /** Whether the user has decided that. Only then may the project run commands or loosen a limit. */
  approved?: boolean;
  /** Why no run may be launched from this parent. */
  refusal?: string;
  model: Model<Api> | undefined;
  thinking: ThinkingLevel;
  tools: ParentTools;
  flags: ParentFlags;
  /** Present when the parent is itself a run. */
  run?: { id: string; depth: number; maxDepth: number; limits: Selectors[]; checkout: Checkout | undefined };
}

/** The part of a parent that is not data. It goes to a run beside its plan. */
export interface Services {
  models: ModelRegistry;
  /** Absent when there is no user to ask. */
  ask?: Ask;
  /** Asks the user to approve the project, for this reason. Absent when there is no user to ask. */
  requestApproval?(reason: string): Promise<boolean>;
  /** Rules on each tool call of its runs. */
  permissions?: PermissionChecker;
  /** The entries of its conversation so far. */
  conversation?(): SessionEntry[] | Promise<SessionEntry[]>;
  /** Present for a batch's runs. */
  limiter?: RequestLimiter;
}

/** What a run's requests have to wait for. */
export interface RequestLimiter {
  /** Makes the request when it may go, and again if it is told to wait. */
  send(sendRequest: () => Promise<ModelResponse>, size: () => RequestSize, signal: AbortSignal): Promise<ModelResponse>;
  /** For what was spent outside `send`. */
  charge(usage: Usage): void;
  /** Resolves when the run may move to a process of its own, or the signal aborts. */
  isolate(signal: AbortSignal): Promise<void>;
  /** The run will make no more requests. */
  end(ending: Ending): void;
}

export interface RequestSize {
  model: Pick<Model<Api>, "provider" | "id" | "cost">;
  /** An estimate, in tokens. */
  input: number;
  mostOutput: number;
}

export interface ModelResponse {
  /** As much of the answer as came, if the request was aborted. */
  message: AssistantMessage | undefined;
  fault?: ProviderFault;
  /** The provider never told the usage, so the message has our estimate. */
  isEstimated?: boolean;
}

export interface ProviderFault {
  /**
   * - wait: the same request will pass later.
   * - overflow: it can never pass, but Pi may compact the conversation.
   * - request: it can never pass.
   * - account: no request can pass until the user has done something.
   * - unreachable: nobody answers, though somebody may soon.
   * - other: the provider may do better next time.
   */
  kind: "wait" | "overflow" | "request" | "model" | "account" | "unreachable" | "other";
  /** How long the provider asked us to stay away. */
  waitMs?: number;
}
