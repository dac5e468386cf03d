import type { ExtensionAPI, ExtensionContext, Theme, ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { Notice } from "../../domain/views.ts";
import { hostModules } from "../../pi/host-modules.ts";
import { watchKeyboard } from "../../pi/keyboard.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { ignore, messageOf } from "../../shared/errors.ts";
import { plain } from "../../shared/text/plain.ts";
import { TEXT_LIMIT } from "../ui/format.ts";
import { type Block, type Kit, staticView } from "../ui/layout.ts";
import { LiveWidget } from "../ui/live-widget.ts";
import { Unattended } from "../ui/sources/unattended.ts";
import { callRow, followUpRows, type RowOptions, resultRow } from "../ui/views/tool-rows.ts";
import { FOLLOW_UP, type Outbox } from "./follow-ups/outbox.ts";
import type { SubagentsApi } from "./library/subagents-api.ts";
import { listenForShortcuts } from "./shortcuts.ts";

type Hints = { expanded: boolean; keyHint(binding: "app.tools.expand", description: string): string };

let tui: Kit["tui"] | undefined;

/** Adds the renderers of a tool's call and result. If one throws, Pi draws its default row. */
export function withRenderers(tool: ToolDefinition): ToolDefinition {
  const verb = tool.name.replace("subagents_", "");
  return {
    ...tool,
    renderCall: (args, theme, context) =>
      staticView(kitFor(theme), callRow(verb, (args ?? {}) as Record<string, unknown>, optionsOf(theme, context))),
    renderResult({ details, content }, _options, theme, context) {
      const text = content
        .map((part) => (part.type === "text" ? part.text : ""))
        .join("")
        .slice(0, TEXT_LIMIT);
      const blocks: Block[] = context.isError
        ? [{ text, colour: "error", wraps: true }]
        : resultRow(details, optionsOf(theme, context));
      return staticView(kitFor(theme), blocks);
    },
  };
}

/** Registers the follow-up message's renderer, the widget and `/subagents`. */
export function registerInterface(pi: ExtensionAPI, subagents: SubagentsApi, outbox: Outbox): void {
  let widget: LiveWidget | undefined;
  let unattended: Unattended | undefined;
  // A store that cannot be read is reported by whatever the user does with it next.
  const findUnattended = (): void => {
    unattended?.refresh().catch(ignore);
  };
  pi.registerMessageRenderer<Notice[]>(FOLLOW_UP, ({ details = [] }, options, theme) =>
    staticView(kitFor(theme), followUpRows(details, optionsOf(theme, options)), options.outputPad),
  );
  pi.on("session_start", async (_event, context) => {
    const { mode, ui, cwd } = context;
    const sessionId = context.sessionManager.getSessionId();
    if (mode !== "tui") return;
    tui ??= hostModules()?.tui ?? (await (await import("../../pi/installation.ts")).findTui());
    watchKeyboard(ui, tui);
    subagents.whenLoaded((manager) => {
      unattended = new Unattended(manager, sessionId);
      const shown = isWidgetOn(manager, cwd) ? unattended : undefined;
      widget = new LiveWidget(ui, kitFor(ui.theme).tui, manager, shown);
      listenForShortcuts({ context, subagents, manager, unattended });
      findUnattended();
    });
  });
  pi.on("session_shutdown", () => widget?.setHidden(true));

  let session: ExtensionContext | undefined;
  pi.on("session_start", (_event, context) => {
    session = context;
  });
  pi.registerCommand("subagents", {
    description: "See and control subagents, start one, or run a batch",
    getArgumentCompletions: async (typed) =>
      session ? (await import("./completions.ts")).completionsOf(typed, session, subagents) : null,
    async handler(args, context) {
      const { openSubagents, tell } = await import("./open-command.ts");
      try {
        const [, subcommand, rest = ""] = /^(\S+)\s*(.*)$/s.exec(args.trim()) ?? [];
        if (subcommand === "roles") {
          const { showRoles } = await import("./role-commands.ts");
          await showRoles(context, subagents);
        } else if (subcommand === "run") {
          const { runRole } = await import("./role-commands.ts");
          await runRole(rest, context, subagents, outbox);
        } else if (subcommand === "batch") {
          const { startBatch } = await import("./batch-command.ts");
          await startBatch(rest, context, subagents, (notice) => outbox.send(notice));
        } else if (subcommand) {
          await tell(context, "Usage: /subagents [roles | run ROLE TASK | batch FILE [--help]]", "warning");
        } else {
          await subagents.manager();
          widget?.setHidden(true);
          await openSubagents(pi, context, subagents, context.mode === "tui" ? tui : undefined).finally(() => {
            widget?.setHidden(false);
            findUnattended();
          });
        }
      } catch (error) {
        await tell(context, plain(messageOf(error)), "error");
      }
    },
  });
}

function isWidgetOn(manager: Manager, cwd: string): boolean {
  try {
    return manager.settingsAt({ cwd, trusted: false }).backgroundWidget;
  } catch {
    // A launch reports broken settings.
    return true;
  }
}

function kitFor(theme: Theme): Kit {
  tui ??= hostModules()?.tui;
  if (!tui) throw new Error("Pi's terminal library has not loaded yet.");
  return { tui, theme };
}

function optionsOf(theme: Theme, { expanded, keyHint }: Hints): RowOptions {
  const markdown = hostModules()?.sdk.getMarkdownTheme();
  return { theme, expanded, markdown, expandHint: keyHint("app.tools.expand", "to expand") };
}
