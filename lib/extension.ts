// The entry that Pi loads. Pi gives its own modules only to files that it transpiles, and transpiling is slow,
// so this one just hands them to the built code.
import { existsSync } from "node:fs";
import * as ai from "@earendil-works/pi-ai";
import * as sdk from "@earendil-works/pi-coding-agent";
import * as tui from "@earendil-works/pi-tui";

export default async function subagents(pi: sdk.ExtensionAPI): Promise<void> {
  if (!existsSync(new URL("../dist/hosted.js", import.meta.url))) {
    throw new Error('pi-subagent-pool was installed with scripts turned off. Run "npm run build" in its folder.');
  }
  const { startHosted } = await import("#hosted");
  startHosted(pi, { sdk, ai, tui });
}
