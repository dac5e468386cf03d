import { createWriteStream } from "node:fs";
import { finished } from "node:stream/promises";
import type { ExtensionAPI, ExtensionCommandContext } from "@earendil-works/pi-coding-agent";
import { browse } from "../ui/browse.ts";
import { rowOf } from "../ui/format.ts";
import type { Kit } from "../ui/layout.ts";
import { dialogScreens } from "../ui/screens/dialogs.ts";
import { terminalScreens } from "../ui/screens/terminal.ts";
import { Listing } from "../ui/sources/listing.ts";
import type { SubagentsApi } from "./library/subagents-api.ts";

/** `tui` is present only in a terminal. */
export async function openSubagents(
  pi: ExtensionAPI,
  context: ExtensionCommandContext,
  subagents: SubagentsApi,
  tui: Kit["tui"] | undefined,
): Promise<void> {
  const manager = await subagents.manager();
  if (!context.hasUI) {
    // A Pi without a UI has usually just started its conversation, so list the runs of every conversation.
    const runs = await new Listing(manager, undefined).read({ whole: true });
    return tell(context, runs.map((run, at) => `${at + 1}. ${rowOf(run)}`).join("\n") || "There are no subagent runs.");
  }
  const { sdk } = manager.installation;
  const editorCommand = (): string => sdk.SettingsManager.inMemory(pi.getSettings()).getExternalEditorCommand();
  const screens = tui ? terminalScreens(context.ui, tui, sdk, editorCommand) : dialogScreens(context.ui);
  await browse({ pi, context, manager, screens, parent: () => subagents.parent(context) });
}

/**
 * Shows a message to the user. Without a UI, Pi redirects `process.stdout` to standard error, so print mode writes to
 * the descriptor itself. JSON mode uses standard error, since standard output carries its events.
 */
export async function tell(
  { hasUI, ui, mode }: ExtensionCommandContext,
  text: string,
  type: "info" | "warning" | "error" = "info",
): Promise<void> {
  if (hasUI) return ui.notify(text, type);
  const fd = mode === "print" && type === "info" ? 1 : 2;
  await finished(createWriteStream("", { fd, autoClose: false }).end(`${text}\n`));
}
