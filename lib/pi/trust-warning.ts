import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../protocol/errors.ts";
import { plain } from "../text/plain.ts";
import type { Service } from "./service.ts";

/** Returns what tells the user, once each, of the commands that a project names without their leave. */
export function commandWarner(service: Service): (context: ExtensionContext) => Promise<void> {
  const told = new Set<string>();
  const warn = async (context: ExtensionContext): Promise<void> => {
    const { sdk, agentDir } = await service.directories();
    if (sdk.parseArgs(process.argv.slice(2)).projectTrustOverride) return;
    const { unapprovedCommands } = await import("../launch/project-commands.ts");
    const place = { agentDir, cwd: context.cwd, trusted: context.isProjectTrusted() };
    const news = unapprovedCommands(place, sdk).filter((warning) => !told.has(warning));
    for (const warning of news) {
      told.add(warning);
      if (context.hasUI) context.ui.notify(plain(warning), "warning");
      else process.stderr.write(`Warning: ${plain(warning)}\n`);
    }
  };
  // A launch will report broken settings.
  return (context) => warn(context).catch(ignore);
}
