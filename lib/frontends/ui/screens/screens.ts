import type { RunSummary } from "../../../domain/record.ts";
import type { DescribedRun } from "../../../domain/views.ts";
import type { Block } from "../layout.ts";
import type { Hint } from "./frame.ts";

/** The user's place in the list. It outlives the picker, so that reopening the list restores that place. */
export interface Bookmark {
  showsAll: boolean;
  filter: string;
  selectedId?: string;
  /** Present while the list is that of one batch's tasks. */
  batchName?: string;
}

/** A run, or with `tasks` a whole batch under the batch's ID. */
export type Row = RunSummary & { tasks?: number };

export type RunSource = (showsAll: boolean, options?: { whole: boolean }) => Promise<Row[]>;
export type Picked = { id: string } | "stop all" | undefined;

/** The steps of `/subagents`, drawn in the terminal or asked through Pi's dialogs. Undefined always means back. */
export interface Screens {
  /** Waits for slow work, during which the user has the editor. If they use it, no screen opens again. */
  waitFor<T>(work: Promise<T>): Promise<T>;
  pick(source: RunSource, bookmark: Bookmark): Promise<Picked>;
  /** Shows a run, and resolves to the label of the action that the user chose. */
  detail(read: () => Promise<DescribedRun>, labelsFor: (run: DescribedRun) => string[]): Promise<string | undefined>;
  /** Shows a scrollable page, and resolves to the letter of the shortcut that closed it, if any. */
  page(
    title: string,
    read: () => Promise<Block[]>,
    options: { isLive: boolean; shortcuts(): Hint[] },
  ): Promise<string | undefined>;
  copy(text: string): Promise<void>;
  /** Opens the text in an external editor. Only the terminal's screens support this. */
  edit?(text: string, fileName: string): Promise<void>;
}
