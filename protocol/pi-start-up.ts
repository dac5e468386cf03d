// What Pi's CLI does at its start and its SDK does not. Workers need it, and so does a program that runs without Pi.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { InlineExtension, SettingsManager } from "@earendil-works/pi-coding-agent";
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
