import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Component, TUI } from "@earendil-works/pi-tui";
import { nameOf } from "../../../domain/views.ts";
import { keyboardOf } from "../../../pi/keyboard.ts";
import type { Sdk } from "../../../shared/pi/sdk.ts";
import type { Block, Kit } from "../layout.ts";
import { detailBlocks } from "../views/detail.ts";
import type { Hint, ScreenContext } from "./frame.ts";
import { Handover } from "./handover.ts";
import { type Page, Pager } from "./pager.ts";
import { Picker } from "./picker.ts";
import type { Screens } from "./screens.ts";

export const VIEW_TRANSCRIPT = "View transcript";
export const VIEW_DIFF = "View diff";
const DETAIL_REFRESH_MS = 1000;
const TRANSCRIPT_REFRESH_MS = 250;

export function terminalScreens(
  ui: ExtensionUIContext,
  tui: Kit["tui"],
  sdk: Sdk,
  editorCommand: () => string,
): Screens {
  let terminal: TUI | undefined;
  const handover = new Handover(keyboardOf(ui));
  const show = <T>(
    create: (context: ScreenContext, done: (result: T | undefined) => void) => Component,
  ): Promise<T | undefined> =>
    handover.open((onTyping) =>
      ui.custom<T | undefined>((screen, theme, keys, done) => {
        terminal = screen;
        onTyping(() => done(undefined));
        return create(
          { tui, theme, keys, rows: () => screen.terminal.rows, redraw: () => screen.requestRender() },
          done,
        );
      }),
    );
  const showPage = (page: Page): Promise<string | undefined> => show((context, done) => new Pager(context, page, done));

  return {
    waitFor: (work) => handover.waitFor(work),

    pick: (source, bookmark) => show((context, done) => new Picker(context, source, bookmark, done)),

    async detail(read, labelsFor) {
      let run = await read();
      const title = nameOf(run);
      const blocks = async (): Promise<Block[]> => {
        run = await read();
        return detailBlocks({ tui, theme: ui.theme }, run, sdk.getMarkdownTheme());
      };
      const shortcuts = (): Hint[] => [
        ["a", "actions"],
        ...(run.transcriptPath ? [["t", "transcript"] as Hint] : []),
        ...(run.changes ? [["d", "diff"] as Hint] : []),
      ];
      for (;;) {
        const shortcut = await showPage({ title, read: blocks, refreshMs: DETAIL_REFRESH_MS, shortcuts, enter: "a" });
        if (!shortcut) return undefined;
        if (shortcut === "d") return VIEW_DIFF;
        if (shortcut === "t") return VIEW_TRANSCRIPT;
        const label = await ui.select(title, [...labelsFor(await read()), "Back"]);
        if (label && label !== "Back") return label;
      }
    },

    page: (title, read, { isLive, shortcuts }) =>
      showPage({ title, read, shortcuts, follows: isLive, refreshMs: isLive ? TRANSCRIPT_REFRESH_MS : undefined }),

    async copy(text) {
      await sdk.copyToClipboard(text);
      ui.notify("Copied.", "info");
    },

    async edit(text, fileName) {
      const { execa, parseCommandString } = await import("execa");
      const [editor = "", ...args] = parseCommandString(editorCommand());
      const directory = await mkdtemp(join(tmpdir(), "subagent-"));
      try {
        await writeFile(join(directory, fileName), text);
        terminal?.stop();
        await execa(editor, [...args, join(directory, fileName)], { stdio: "inherit" }).finally(() =>
          terminal?.start(),
        );
      } finally {
        terminal?.requestRender(true);
        await rm(directory, { recursive: true, force: true });
      }
    },
  };
}
