import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Manager } from "../runs/manager.ts";
import type { RunStatus } from "../runs/record.ts";
import type { Run } from "../runs/run.ts";
import type { Kit } from "./layout.ts";
import { widgetLines } from "./views/widget.ts";

const KEY = "subagents";
/** Each repaint is a whole frame of Pi's, so the widget follows the clock rather than the runs' events. */
const REPAINT_MS = 1000;

/** Shows the background runs below the editor. With none, there is no widget and no timer. */
export class LiveWidget {
  readonly #ui: ExtensionUIContext;
  readonly #tui: Kit["tui"];
  readonly #manager: Manager;
  #isShown = false;
  #isHidden = false;

  constructor(ui: ExtensionUIContext, tui: Kit["tui"], manager: Manager) {
    this.#ui = ui;
    this.#tui = tui;
    this.#manager = manager;
    const update = ({ record }: Run): void => void (record.batch || this.#update());
    manager.on("launched", update).on("settled", update);
  }

  /** While `/subagents` shows the same runs, and for good at shutdown. */
  setHidden(isHidden: boolean): void {
    this.#isHidden = isHidden;
    this.#update();
  }

  #runs(): RunStatus[] {
    return this.#manager.live
      .filter(({ record, plan }) => record.mode === "background" && !record.batch && plan.settings.backgroundWidget)
      .map(({ record }) => record);
  }

  #update(): void {
    const isWanted = !this.#isHidden && this.#runs().length > 0;
    if (isWanted === this.#isShown) return;
    this.#isShown = isWanted;
    if (!isWanted) {
      this.#ui.setWidget(KEY, undefined);
      return;
    }
    this.#ui.setWidget(
      KEY,
      (screen, theme) => {
        let cached: { width: number; lines: string[] } | undefined;
        const invalidate = (): void => {
          cached = undefined;
        };
        const repaint = (): void => {
          invalidate();
          screen.requestRender();
        };
        const timer = setInterval(repaint, REPAINT_MS).unref();
        this.#manager.on("launched", repaint).on("settled", repaint);
        return {
          invalidate,
          render: (width) => {
            if (cached?.width !== width)
              cached = { width, lines: widgetLines({ tui: this.#tui, theme }, this.#runs(), width) };
            return cached.lines;
          },
          dispose: () => {
            clearInterval(timer);
            this.#manager.off("launched", repaint).off("settled", repaint);
          },
        };
      },
      { placement: "belowEditor" },
    );
  }
}
