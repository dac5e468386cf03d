import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import { dollars } from "../../../shared/text/wording.ts";
import { rowOf, totalCost } from "../format.ts";
import { detailText } from "../views/detail.ts";
import { blocksText } from "../views/messages.ts";
import type { Screens } from "./screens.ts";

const MOST_ROWS = 100;

/** The screens for an RPC client, which has Pi's dialogs and no terminal. */
export function dialogScreens(ui: ExtensionUIContext): Screens {
  return {
    waitFor: (work) => work,

    async pick(source, bookmark) {
      for (;;) {
        const all = await source(bookmark.showsAll, { whole: true });
        const runs = all.slice(0, MOST_ROWS);
        const rows = runs.map(
          (run, at) => `${at + 1}. ${[rowOf(run), dollars(run.cost ?? 0), run.reason].filter(Boolean).join(" ")}`,
        );
        const toggle = bookmark.showsAll ? "Show this conversation's runs" : "Show all runs";
        const stopAll = runs.some(({ state }) => state === "running") ? ["Stop all"] : [];
        const title = `${bookmark.batchName ?? "Subagents"} · ${dollars(totalCost(all))} in all`;
        const choice = await ui.select(title, [...rows, toggle, ...stopAll, "Close"]);
        if (choice !== toggle) return choice === "Stop all" ? "stop all" : runs[rows.indexOf(choice ?? "")];
        bookmark.showsAll = !bookmark.showsAll;
      }
    },

    async detail(read, labelsFor) {
      const run = await read();
      const label = await ui.select(detailText(run), [...labelsFor(run), "Back"]);
      return label === "Back" ? undefined : label;
    },

    async page(title, read) {
      ui.notify(`${title}\n\n${blocksText(await read())}`, "info");
      return undefined;
    },

    // We cannot reach the client's clipboard, so the text is shown for the user to copy.
    copy: async (text) => ui.notify(text, "info"),
  };
}
