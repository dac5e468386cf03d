// What Pi's CLI does at its start and its SDK does not. Workers need it, and so does a program that runs without Pi.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type {
  Extension,
  InlineExtension,
  LoadExtensionsResult,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";
import type { Sdk } from "./pi.ts";

export type BuiltIn = Extract<InlineExtension, { name: string }>;

/** The fourth, llama.cpp, is a provider, and providers stay in the parent. */
export function builtInExtensions(sdk: Sdk): BuiltIn[] {
  return [
    { name: "codemode", factory: sdk.createCodemodeExtension() },
    { name: "tool-search", factory: sdk.createToolSearchExtension() },
    { name: "mcp", factory: sdk.createMcpExtension() },
  ].map((extension) => ({ ...extension, builtin: true, replaceable: true }));
}

/**
 * Leaves `session_shutdown` to the extensions that can have opened something in a session: providers, and those that
 * `isUsed` there. Any other would take it to mean that the user has quit, and might commit their unfinished work.
 */
export function withoutNeedlessShutdowns(
  loaded: LoadExtensionsResult,
  isUsed: (extension: Extension) => boolean,
): LoadExtensionsResult {
  const { runtime } = loaded;
  const providers = [
    ...runtime.pendingProviderRegistrations,
    ...runtime.pendingNativeProviderRegistrations,
    ...runtime.pendingVirtualModelRegistrations,
  ].map(({ extensionPath }) => extensionPath);
  for (const extension of loaded.extensions)
    if (!providers.includes(extension.path) && !isUsed(extension)) extension.handlers.delete("session_shutdown");
  return loaded;
}

/** For a session that is never prompted, and only rules on tool calls. */
export function isUsedUnprompted({ handlers }: Extension): boolean {
  return handlers.has("session_start") || handlers.has("tool_call");
}

/** Gives `fetch` the user's proxy and idle timeout. It is slow to import, so a worker has it only where one is set. */
export async function configureHttp(sdk: Sdk, settings: SettingsManager, { always = false } = {}): Promise<void> {
  const { httpProxy } = settings.getGlobalSettings();
  const hasProxy = httpProxy || Object.keys(process.env).some((name) => /^https?_proxy$/i.test(name));
  const idleTimeoutMs = settings.getHttpIdleTimeoutMs();
  if (!always && !hasProxy && idleTimeoutMs === sdk.SettingsManager.inMemory().getHttpIdleTimeoutMs()) return;
  const http = await import(piFile(sdk, "dist/core/http-dispatcher.js"));
  http.applyHttpProxySettings(httpProxy);
  http.configureHttpDispatcher(idleTimeoutMs);
}

/** The URL of a module that Pi ships and does not export. */
export function piFile(sdk: Sdk, path: string): string {
  return pathToFileURL(join(sdk.getPackageDir(), path)).href;
}
