// What Pi's CLI does at its start and its SDK does not. Workers need it, and so does a program that runs without Pi.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type {
  Extension,
  InlineExtension,
  LoadExtensionsResult,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";
import type { Sdk } from "./sdk.ts";

type BuiltIn = Extract<InlineExtension, { name: string }>;

/** Pi's built-in extensions, except llama.cpp: that is a provider, and providers run only in the parent. */
export function builtInExtensions(sdk: Sdk): BuiltIn[] {
  return [
    { name: "codemode", factory: sdk.createCodemodeExtension() },
    { name: "tool-search", factory: sdk.createToolSearchExtension() },
    { name: "mcp", factory: sdk.createMcpExtension() },
  ].map((extension) => ({ ...extension, builtin: true, replaceable: true }));
}

/**
 * Removes the `session_shutdown` handlers of extensions that are neither providers nor `isUsed` in this session.
 * They have nothing to close, and might assume that the user has quit and commit unfinished work.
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

/** Whether an extension runs in a session that is never prompted and only checks tool calls. */
export function isUsedUnprompted({ handlers }: Extension): boolean {
  return handlers.has("session_start") || handlers.has("tool_call");
}

/** Applies the user's proxy and idle timeout to `fetch`. The import is slow, so it is skipped if neither is set. */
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
