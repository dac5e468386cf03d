import type { AnyModel, Api, Model } from "@earendil-works/pi-ai";
import type { ModelRuntime } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../lib/shared/errors.ts";
import { toWire } from "../../lib/shared/pi/sdk.ts";
import type { Job } from "../../protocol/job.ts";
import type { RuntimeCall } from "../../protocol/messages.ts";
import type { HostLink } from "../host-link.ts";
import type { ModelStreams } from "./streams.ts";

const VIRTUAL_API = "pi-virtual";

/**
 * Builds a model runtime that forwards providers, credentials and routing to the parent's. Any model that works in
 * the parent works here, and workers never compete for the credentials file or a single-use refresh token.
 */
export function relayRuntime(job: Job, link: HostLink, streams: ModelStreams): ModelRuntime {
  const all = [
    job.session.model,
    ...job.catalog.filter((model) => typeOf(model) !== "chat" || !isSame(model, job.session.model)),
  ];
  const getAllModels = (provider?: string): AnyModel[] =>
    all.filter((model) => !provider || model.provider === provider);
  const ofType = (type: string, provider?: string): AnyModel[] =>
    getAllModels(provider).filter((model) => typeOf(model) === type);
  const getModels = (provider?: string): Model<Api>[] => ofType("chat", provider) as Model<Api>[];
  const getModel = (provider: string, id: string): Model<Api> | undefined =>
    getModels(provider).find((model) => model.id === id);
  const hasConfiguredAuth = (provider: string): boolean => getAllModels(provider).length > 0;
  const inParent =
    (method: RuntimeCall["method"]) =>
    (...args: unknown[]) =>
      link.host.callRuntime({ method, args: toWire(args) }) as Promise<never>;

  const runtime = {
    stream: (model, context, options) => streams.open("stream", model, context, options),
    streamSimple: (model, context, options) => streams.open("streamSimple", model, context, options),
    complete: (model, context, options) => streams.open("stream", model, context, options).result(),
    completeSimple: (model, context, options) => streams.open("streamSimple", model, context, options).result(),
    resolveModel: inParent("resolveModel"),
    getAuth: inParent("getAuth"),
    getAvailableOfType: inParent("getAvailableOfType"),
    classify: inParent("classify"),
    generateImages: inParent("generateImages"),

    getModels,
    getModel,
    getAvailable: async (provider) => getModels(provider),
    getAvailableSnapshot: () => getModels(),
    getPhysicalModel: (provider, id) =>
      getModel(provider, id)?.api === VIRTUAL_API ? undefined : getModel(provider, id),
    getModelsOfType: (type, provider) => ofType(type, provider) as never,
    getModelOfType: (type, provider, id) => ofType(type, provider).find((model) => model.id === id) as never,
    hasConfiguredAuth,
    getProviderAuthStatus: (provider) => ({ configured: hasConfiguredAuth(provider) }),
    getAllModels,
    getAllAvailable: async (provider) => getAllModels(provider),
    getProviders: () => [],
    getCompatibilityRequestConfig: ({ headers }) => ({ headers, authHeader: false }),
    listCredentials: async () => [],
    settleCredentialWrites: async () => {},
    dispose: async () => {},
    isUsingSubscription: () => false,
    isUsingOAuth: () => false,
    getRegisteredProviderIds: () => [],
    refresh: async () => ({ aborted: false, errors: new Map() }),
    checkAuth: async () => undefined,
    getError: ignore,
    getProvider: ignore,
    getRegisteredProviderConfig: ignore,
    getRegisteredNativeProvider: ignore,

    login: parentsOnly,
    logout: parentsOnly,
    setRuntimeApiKey: parentsOnly,
    removeRuntimeApiKey: parentsOnly,
    streamDeferred: parentsOnly,
    fetchDeferred: parentsOnly,
    cancelDeferred: parentsOnly,

    // The parent loaded the same extensions, so it has their providers already.
    registerProvider: ignore,
    registerNativeProvider: ignore,
    registerVirtualModel: ignore,
    unregisterProvider: ignore,
    unregisterVirtualModel: ignore,
  } satisfies Pick<ModelRuntime, keyof ModelRuntime>;
  return runtime as unknown as ModelRuntime;
}

function typeOf(model: AnyModel): string {
  return model.type ?? "chat";
}

function isSame(a: AnyModel, b: AnyModel): boolean {
  return a.id === b.id && a.provider === b.provider;
}

function parentsOnly(): never {
  throw new Error("A subagent cannot change credentials or defer a request. Do that in the parent.");
}
