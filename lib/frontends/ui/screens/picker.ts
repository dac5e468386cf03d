import type { Component, Focusable, Input } from "@earendil-works/pi-tui";
import type { RunSummary } from "../../../domain/record.ts";
import { shortId } from "../../../domain/views.ts";
import { ignore } from "../../../shared/errors.ts";
import { oneLine } from "../../../shared/text/plain.ts";
import { dollars } from "../../../shared/text/wording.ts";
import { elapsed, markedName, roleOf, STATE_COLOURS, shownState, stateIcon, totalCost } from "../format.ts";
import { column, layOut } from "../layout.ts";
import { bodyHeight, frame, type Hint, keepFresh, keyFor, type ScreenContext } from "./frame.ts";
import type { Bookmark, Picked, RunSource } from "./screens.ts";

const REFRESH_MS = 1000;
const MOST_ROWS = 20;
/** The width taken by the cursor, the mark, the short ID and the gaps. */
const FIXED_COLUMNS = 20;
const STATE_COLUMNS = 9;
/** The width of the time and the cost, which a narrow terminal does without. */
const FIGURE_COLUMNS = 18;
/** With less room than this, a row leaves out its reason, of which only the first words would show. */
const REASON_COLUMNS = 40;
/** The lines above the rows, for the selected run's reason or the meaning of the marks. */
const LEGEND_ROWS = 2;

/** The live, filterable list of runs. The selection is an ID, so it stays put when the rows reorder. */
export class Picker implements Component, Focusable {
  readonly capturesViewportInput = true;
  readonly dispose: () => void;
  readonly #context: ScreenContext;
  readonly #source: RunSource;
  readonly #bookmark: Bookmark;
  readonly #done: (picked: Picked) => void;
  readonly #filter: Input;
  #runs: RunSummary[] | undefined;
  #matches: RunSummary[] = [];
  #cost = 0;

  constructor(context: ScreenContext, source: RunSource, bookmark: Bookmark, done: (picked: Picked) => void) {
    this.#context = context;
    this.#source = source;
    this.#bookmark = bookmark;
    this.#done = done;
    this.#filter = new context.tui.Input({
      placeholder: "Type to filter",
      placeholderStyle: (text) => context.theme.fg("dim", text),
    });
    if (bookmark.filter) this.#filter.handleInput(bookmark.filter);
    this.dispose = keepFresh(context, REFRESH_MS, () => this.#load());
  }

  get focused(): boolean {
    return this.#filter.focused;
  }

  set focused(value: boolean) {
    this.#filter.focused = value;
  }

  handleInput(data: string): void {
    const { keys, tui } = this.#context;
    if (keys.matches(data, "tui.select.cancel")) this.#done(undefined);
    else if (keys.matches(data, "tui.select.confirm")) this.#openSelected();
    else if (keys.matches(data, "tui.select.up")) this.#move(-1);
    else if (keys.matches(data, "tui.select.down")) this.#move(1);
    else if (keys.matches(data, "tui.select.pageUp")) this.#move(-this.#height);
    else if (keys.matches(data, "tui.select.pageDown")) this.#move(this.#height);
    else if (tui.matchesKey(data, "ctrl+x")) this.#done("stop all");
    else if (keys.matches(data, "tui.input.tab")) {
      this.#bookmark.showsAll = !this.#bookmark.showsAll;
      this.#load().then(this.#context.redraw);
    } else {
      this.#filter.handleInput(data);
      this.#bookmark.filter = this.#filter.getValue();
      this.#match();
    }
    this.#context.redraw();
  }

  render(width: number): string[] {
    const context = this.#context;
    const { showsAll, batchName } = this.#bookmark;
    const first = Math.max(0, Math.min(this.#position - (this.#height >> 1), this.#matches.length - this.#height));
    const visible = this.#matches.slice(first, first + this.#height);
    const scope = `${showsAll ? "all runs" : "this conversation"}${visible.length > 0 ? ` · ${this.#position + 1}/${this.#matches.length} · ${dollars(this.#cost)} in all` : ""}`;
    const hints: Hint[] = [
      [keyFor(context, "tui.select.confirm"), "open"],
      [keyFor(context, "tui.input.tab"), showsAll ? "this conversation" : "all runs"],
      ["ctrl+x", "stop all"],
      [keyFor(context, "tui.select.cancel"), batchName ? "back" : "close"],
    ];
    const rows = visible.length > 0 ? this.#rows(visible, width) : [context.theme.fg("muted", `  ${this.#whyEmpty}`)];
    const legend = this.#legend(visible, width);
    const title = `${context.theme.fg("accent", context.theme.bold(oneLine(batchName ?? "Subagents")))}  ${context.theme.fg("muted", scope)}`;
    return frame(
      context,
      { title, body: [...this.#filter.render(Math.max(4, width - 2)), ...legend, ...rows], hints },
      width,
    );
  }

  invalidate(): void {}

  get #height(): number {
    return Math.max(1, Math.min(MOST_ROWS, bodyHeight(this.#context) - 1 - LEGEND_ROWS));
  }

  get #position(): number {
    return this.#matches.findIndex(({ id }) => id === this.#bookmark.selectedId);
  }

  get #whyEmpty(): string {
    if (!this.#runs) return "Loading…";
    if (this.#bookmark.filter) return "No run matches.";
    return this.#bookmark.showsAll ? "There are no runs." : "This conversation has no runs.";
  }

  #openSelected(): void {
    const { selectedId } = this.#bookmark;
    if (selectedId && this.#matches.length > 0) this.#done({ id: selectedId });
  }

  #legend(visible: RunSummary[], width: number): string[] {
    const marks = [
      visible.some(({ unapplied }) => unapplied) && "± unapplied changes",
      visible.some(({ flagged }) => flagged) && "⚑ may weaken the check",
      visible.some(({ continues }) => continues) && "↳ continues a run",
    ];
    // A row has little room for the reason, so the selected run's is shown whole.
    const selected = this.#matches[this.#position];
    const reason = selected?.reason;
    const note = reason ?? marks.filter(Boolean).join("  ");
    const wrapped = layOut(
      this.#context,
      {
        prefix: "    ",
        text: note,
        colour: selected && reason ? STATE_COLOURS[shownState(selected)] : "dim",
        wraps: true,
      },
      width - 2,
    );
    // The rows stay in place as the selection moves.
    return Array.from(
      { length: this.#matches.some((run) => run.reason) ? LEGEND_ROWS : 1 },
      (_, at) => wrapped[at] ?? "",
    );
  }

  #rows(runs: RunSummary[], width: number): string[] {
    const context = this.#context;
    const { theme, tui } = context;
    const roleCell = (run: RunSummary): string => `role=${roleOf(run)}`;
    const widest = (textOf: (run: RunSummary) => string): number =>
      Math.max(...runs.map((run) => tui.visibleWidth(textOf(run))));
    const showsFigures = width >= 80;
    const stateWidth = Math.max(STATE_COLUMNS, widest(shownState));
    const room = width - stateWidth - FIXED_COLUMNS - (showsFigures ? FIGURE_COLUMNS : 0);
    const roleWidth = Math.max(6, Math.min(widest(roleCell), Math.floor(room / 2)));
    const nameWidth = Math.max(6, Math.min(widest(markedName), room - roleWidth, 60));
    const showsReasons = room - roleWidth - nameWidth >= REASON_COLUMNS;
    return runs.map((run) => {
      const isSelected = run.id === this.#bookmark.selectedId;
      const name = column(context, markedName(run), nameWidth);
      const cells = [
        `${isSelected ? theme.fg("accent", "→") : " "} ${stateIcon(theme, shownState(run))} ${isSelected ? theme.fg("accent", name) : name}`,
        theme.fg("muted", column(context, roleCell(run), roleWidth)),
        theme.fg(STATE_COLOURS[shownState(run)], shownState(run).padEnd(stateWidth)),
        theme.fg(
          "dim",
          shortId(run.id) +
            (showsFigures
              ? [elapsed(run), dollars(run.cost ?? 0)].map((figure) => figure.padStart(FIGURE_COLUMNS / 2)).join("")
              : ""),
        ),
        ...(run.reason && showsReasons ? [theme.fg(STATE_COLOURS[shownState(run)], oneLine(run.reason))] : []),
      ];
      return cells.join("  ");
    });
  }

  async #load(): Promise<void> {
    const { showsAll } = this.#bookmark;
    // `browse` has reported a store that cannot be opened. After a later failure the rows stay until the next refresh.
    const runs = await this.#source(showsAll).catch(ignore);
    if (!runs || showsAll !== this.#bookmark.showsAll) return;
    this.#runs = runs;
    this.#match();
  }

  #match(): void {
    const words = this.#bookmark.filter.toLowerCase().split(" ").filter(Boolean);
    const textOf = ({ label, excerpt, role, state, id, unapplied, flagged, reason = "" }: RunSummary): string =>
      `${label ?? excerpt ?? ""} role=${role ?? "none"} ${state} ${reason} ${id} ${unapplied ? "unapplied" : ""} ${flagged ? "flagged" : ""}`.toLowerCase();
    this.#matches = (this.#runs ?? []).filter((run) => words.every((word) => textOf(run).includes(word)));
    this.#cost = totalCost(this.#matches);
    if (this.#position < 0) this.#move(0);
  }

  #move(rows: number): void {
    this.#bookmark.selectedId =
      this.#matches[Math.max(0, Math.min(this.#matches.length - 1, this.#position + rows))]?.id;
  }
}
