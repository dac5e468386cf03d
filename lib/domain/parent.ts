import type { Api, AssistantMessage, Model, Usage } from "@earendil-works/pi-ai";
import type { ModelRegistry, SessionEntry } from "@earendil-works/pi-coding-agent";
import type { ParentFlags, ParentTools, ThinkingLevel } from "../../protocol/job.ts";
import type { Ending } from "../../protocol/outcome.ts";
import type { Confinement } from "../../protocol/sandbox.ts";
import type { Worktree } from "./changes/worktree.ts";
import type { Ask, PermissionChecker } from "./permissions.ts";
import type { Inherited } from "./record.ts";

/** What a child inherits, captured at launch. Nothing here goes stale when Pi replaces its session. */
export type Parent = ParentFacts & Services;

export interface ParentFacts {
  sessionId: string | undefined;
  cwd: string;
  /** Whether Pi reads the project's files. */
  trusted: boolean;
  /** Whether the user chose to trust the project, which lets it run commands or loosen a limit. */
  approved?: boolean;
  /** Why no run may be launched from this parent. */
  refusal?: string;
  model: Model<Api> | undefined;
  thinking: ThinkingLevel;
  tools: ParentTools;
  flags: ParentFlags;
  /** Present when the parent is itself a run. If that is sandboxed, git reads its files within `sandbox`. */
  run?: { id: string; worktree: Worktree | undefined; sandbox?: Confinement };
  /** Present for a child run, and for a retry or a continuation of one. */
  inherited?: Inherited;
}

/** The parts of a parent that cannot be serialised. They are passed to a run alongside its plan. */
export interface Services {
  models: ModelRegistry;
  /** Absent when there is no user to ask. */
  ask?: Ask;
  /** Asks the user to approve the project, for this reason. Absent when there is no user to ask. */
  requestApproval?(reason: string): Promise<boolean>;
  /** Checks each tool call of the parent's runs. */
  permissions?: PermissionChecker;
  /** Returns the entries of the parent's conversation so far. */
  conversation?(): SessionEntry[] | Promise<SessionEntry[]>;
  /** Present for a batch's runs. */
  limiter?: RequestLimiter;
}

/** A batch's cap, or a run's budget. */
export interface Cap {
  maxCostUsd?: number;
  maxTokens?: number;
}

export type PricedModel = Pick<Model<Api>, "provider" | "id" | "cost"> & Partial<Pick<Model<Api>, "api" | "baseUrl">>;

/** Decides when a run's model requests may be sent. */
export interface RequestLimiter {
  cap(): Cap;
  /** Sends the request once the limits allow, and retries it if the provider asks us to wait. */
  send(sendRequest: SendRequest, size: () => RequestSize, signal: AbortSignal): Promise<ModelResponse>;
  /** Records usage that was incurred outside `send`. */
  charge(usage: Usage): void;
  /** Resolves when the run may move to a process of its own, or the signal aborts. */
  isolate(signal: AbortSignal): Promise<void>;
  /** Signals that the run will make no more requests. */
  end(ending: Ending): void;
}

/** `loweredOutput` is present if the request must go with this output limit, in place of its own. */
export type SendRequest = (loweredOutput?: number) => Promise<ModelResponse>;

export interface RequestSize {
  model: PricedModel;
  /** An estimate, in tokens. */
  input: number;
  maxOutput: number;
  /** Present if `maxOutput` may be lowered, and how far. */
  leastOutput?: number;
}

export interface ModelResponse {
  /** As much of the answer as came, if the request was aborted. */
  message: AssistantMessage | undefined;
  fault?: ProviderFault;
  /** True if the provider reported no usage, so the message holds our estimate. */
  isEstimated?: boolean;
  /** True if a lowered output limit cut it beyond use, so that the request has to be sent again. */
  mustRepeat?: boolean;
}

export interface ProviderFault {
  /**
   * - wait: the same request will succeed later.
   * - overflow: the request is too long, but Pi may compact the conversation.
   * - request, model: this request to this model can never succeed.
   * - account: no request can succeed until the user fixes the account.
   * - unreachable: the provider does not respond, but may recover soon.
   * - other: a retry may succeed.
   */
  kind: "wait" | "overflow" | "request" | "model" | "account" | "unreachable" | "other";
  /** How long the provider asked us to wait before retrying. */
  waitMs?: number;
}
