import { createWriteStream } from "node:fs";
import { finished } from "node:stream/promises";
import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import { browse } from "../ui/browse.ts";
import { rowOf } from "../ui/format.ts";
import type { Kit } from "../ui/layout.ts";
import { dialogScreens } from "../ui/screens/dialogs.ts";
import { terminalScreens } from "../ui/screens/terminal.ts";
import { Listing } from "../ui/sources/listing.ts";
import type { SubagentsApi } from "./subagents-api.ts";

/** `tui` is present only in a terminal. */
export async function openSubagents(
  pi: ExtensionAPI,
  context: ExtensionCommandContext,
  subagents: SubagentsApi,
  tui: Kit["tui"] | undefined,
): Promise<void> {
  const manager = await subagents.manager();
  if (!context.hasUI) {
    // Such a Pi has usually just started its conversation, so it lists every run.
    const runs = await new Listing(manager, undefined).read({ whole: true });
    return tell(context, runs.map((run, at) => `${at + 1}. ${rowOf(run)}`).join("\n") || "There are no subagent runs.");
  }
  const { sdk } = manager.installation;
  const editorCommand = (): string => sdk.SettingsManager.inMemory(pi.getSettings()).getExternalEditorCommand();
  const screens = tui ? terminalScreens(context.ui, tui, sdk, editorCommand) : dialogScreens(context.ui);
  await browse({ pi, context, manager, screens, parent: () => subagents.parent(context) });
}

/** Without a UI, Pi sends `process.stdout` to standard error. In JSON mode that is right, as the output is its stream. */
export async function tell(
  { hasUI, ui, mode }: ExtensionCommandContext,
  text: string,
  type: "info" | "warning" | "error" = "info",
): Promise<void> {
  if (hasUI) return ui.notify(text, type);
  const fd = mode === "print" && type === "info" ? 1 : 2;
  await finished(createWriteStream("", { fd, autoClose: false }).end(`${text}\n`));
}
