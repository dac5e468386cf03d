import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { SettingsManager } from "@earendil-works/pi-coding-agent";
import type { SessionPlan } from "../../../protocol/job.ts";
import type { Sdk } from "./sdk.ts";

/**
 * Pi's settings, read without Pi's lock and never written. Workers would queue for that lock, and one that was
 * ended while holding it would shut the user's Pi out of its own settings.
 */
export function readPiSettings(
  sdk: Sdk,
  { agentDir, projectDir, trusted }: Pick<SessionPlan, "agentDir" | "projectDir" | "trusted">,
): SettingsManager {
  const directories = { global: agentDir, project: join(projectDir, sdk.CONFIG_DIR_NAME) };
  const storage: Parameters<typeof sdk.SettingsManager.fromStorage>[0] = {
    withLock(scope, use) {
      const path = join(directories[scope], "settings.json");
      const read = (): string | undefined => (existsSync(path) ? readFileSync(path, "utf8") : undefined);
      // Read again if the file is empty, because Pi may be writing it at this instant.
      use(read() || read());
    },
  };
  const settings = sdk.SettingsManager.fromStorage(storage, { projectTrusted: trusted });
  // A subagent never waits for a user's next prompt, so its cache is worth warming only while it works.
  const warming = settings.getCacheWarmingMode() === "off" ? "off" : "streaming";
  settings.getCacheWarmingMode = () => warming;
  return settings;
}
