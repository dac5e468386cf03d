import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { SettingsManager } from "@earendil-works/pi-coding-agent";
import type { Sdk } from "../../protocol/pi.ts";

/**
 * Gives the `fetch` of tools and MCP clients the parent's proxy and idle timeout. Model requests leave from the parent.
 * Pi's dispatcher is slow to import, so a worker that has neither setting does without it.
 */
export async function configureHttp(sdk: Sdk, settings: SettingsManager): Promise<void> {
  const hasProxy = Object.keys(process.env).some((name) => /^https?_proxy$/i.test(name));
  const idleTimeoutMs = settings.getHttpIdleTimeoutMs();
  if (!hasProxy && idleTimeoutMs === sdk.SettingsManager.inMemory().getHttpIdleTimeoutMs()) return;
  const { configureHttpDispatcher } = await import(
    pathToFileURL(join(sdk.getPackageDir(), "dist/core/http-dispatcher.js")).href
  );
  configureHttpDispatcher(idleTimeoutMs);
}
