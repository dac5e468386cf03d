import type { EventEmitter } from "node:events";
import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Component, TUI } from "@earendil-works/pi-tui";
import type { RunStatus } from "../../domain/record.ts";
import type { RunEvents } from "../../domain/views.ts";
import type { Kit } from "./layout.ts";
import type { Unattended } from "./sources/unattended.ts";
import { widgetLines } from "./views/widget.ts";

const KEY = "subagents";
/** Each repaint redraws Pi's whole screen, so progress is repainted on a timer instead of on every event. */
const REPAINT_MS = 1000;

/** Shows the background runs, and those that ended unattended, below the editor. With none, there is no widget and no timer. */
export class LiveWidget {
  readonly #ui: ExtensionUIContext;
  readonly #tui: Kit["tui"];
  readonly #runs = new Map<string, RunStatus>();
  readonly #unattended: Unattended | undefined;
  /** Present while the widget is on the screen. */
  #repaint: (() => void) | undefined;
  #isHidden = false;

  constructor(ui: ExtensionUIContext, tui: Kit["tui"], events: EventEmitter<RunEvents>, unattended?: Unattended) {
    this.#ui = ui;
    this.#tui = tui;
    this.#unattended = unattended?.on("change", () => this.#update());
    const refresh = (run: RunStatus): void => {
      if (this.#runs.has(run.id)) this.#runs.set(run.id, run);
    };
    const add = (run: RunStatus, { showsInWidget }: { showsInWidget: boolean }): void => {
      if (!showsInWidget || run.batch || (run.mode !== "background" && !run.parent)) return;
      this.#runs.set(run.id, run);
      this.#update();
    };
    events.on("launched", add).on("backgrounded", add).on("progress", refresh);
    events.on("settled", ({ id }) => {
      if (this.#runs.delete(id)) this.#update();
    });
  }

  /** The widget is hidden while `/subagents` shows the same runs, and permanently at shutdown. */
  setHidden(isHidden: boolean): void {
    this.#isHidden = isHidden;
    this.#update();
  }

  #update(): void {
    const isEmpty = this.#runs.size === 0 && !this.#unattended?.runs.length;
    if (this.#isHidden || isEmpty) {
      if (this.#repaint) this.#ui.setWidget(KEY, undefined);
    } else if (this.#repaint) {
      this.#repaint();
    } else {
      this.#ui.setWidget(KEY, (screen, theme) => this.#component(screen, theme), { placement: "belowEditor" });
    }
  }

  #component(screen: TUI, theme: Kit["theme"]): Component & { dispose(): void } {
    let cached: { width: number; lines: string[] } | undefined;
    const invalidate = (): void => {
      cached = undefined;
    };
    this.#repaint = () => {
      invalidate();
      screen.requestRender();
    };
    const timer = setInterval(() => {
      if (this.#runs.size > 0) this.#repaint?.();
    }, REPAINT_MS).unref();
    return {
      invalidate,
      render: (width) => {
        const runs = (): RunStatus[] => [...this.#runs.values()].sort((a, b) => a.startedAt - b.startedAt);
        if (cached?.width !== width)
          cached = { width, lines: widgetLines({ tui: this.#tui, theme }, runs(), width, this.#unattended?.runs) };
        return cached.lines;
      },
      dispose: () => {
        clearInterval(timer);
        this.#repaint = undefined;
      },
    };
  }
}
