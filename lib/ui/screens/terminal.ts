import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Component, TUI } from "@earendil-works/pi-tui";
import type { Sdk } from "../../../protocol/pi.ts";
import type { DescribedRun } from "../../shapes/views.ts";
import { nameOf } from "../../shapes/views.ts";
import type { Block, Kit } from "../layout.ts";
import { FIELD_WIDTH, fieldsOf } from "../views/detail.ts";
import type { Hint, Stage } from "./frame.ts";
import { type Page, Pager } from "./pager.ts";
import { Picker } from "./picker.ts";
import type { Screens } from "./screens.ts";

export const VIEW_TRANSCRIPT = "View transcript";
const DETAIL_REFRESH_MS = 1000;
const TRANSCRIPT_REFRESH_MS = 250;
const SHORTCUTS: Hint[] = [
  ["a", "actions"],
  ["t", "transcript"],
];

export function terminalScreens(
  ui: ExtensionUIContext,
  tui: Kit["tui"],
  sdk: Sdk,
  editorCommand: () => string,
): Screens {
  let terminal: TUI | undefined;
  const show = <T>(create: (stage: Stage, done: (result: T) => void) => Component): Promise<T> =>
    ui.custom<T>((screen, theme, keys, done) => {
      terminal = screen;
      return create({ tui, theme, keys, rows: () => screen.terminal.rows, redraw: () => screen.requestRender() }, done);
    });
  const showPage = (page: Page): Promise<string | undefined> => show((stage, done) => new Pager(stage, page, done));

  return {
    pick: (source, bookmark) => show((stage, done) => new Picker(stage, source, bookmark, done)),

    async detail(read, labelsFor) {
      const title = nameOf(await read());
      const blocks = async (): Promise<Block[]> => detailBlocks({ tui, theme: ui.theme }, await read());
      for (;;) {
        const shortcut = await showPage({ title, read: blocks, refreshMs: DETAIL_REFRESH_MS, shortcuts: SHORTCUTS });
        if (shortcut !== "a") return shortcut && VIEW_TRANSCRIPT;
        const label = await ui.select(title, [...labelsFor(await read()), "Back"]);
        if (label && label !== "Back") return label;
      }
    },

    async page(title, read, { isLive }) {
      await showPage({ title, read, follows: isLive, refreshMs: isLive ? TRANSCRIPT_REFRESH_MS : undefined });
    },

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

export function detailBlocks({ theme }: Kit, run: DescribedRun): Block[] {
  return fieldsOf(run).map(({ name, text, colour }) => ({
    prefix: theme.fg("muted", name.padEnd(FIELD_WIDTH)),
    text,
    colour,
    wraps: true,
  }));
}
