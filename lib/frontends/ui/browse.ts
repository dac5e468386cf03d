import type { DescribedRun } from "../../domain/views.ts";
import { messageOf } from "../../shared/errors.ts";
import { plain } from "../../shared/text/plain.ts";
import { plural } from "../../shared/text/wording.ts";
import { actionsFor, type BrowserContext } from "./actions.ts";
import type { Bookmark, Picked, RunSource } from "./screens/screens.ts";
import { withBatchRows } from "./sources/batch-rows.ts";
import { Listing } from "./sources/listing.ts";

/** Runs the `/subagents` browser: the list of runs, then the chosen run and its actions. */
export async function browse(browser: BrowserContext): Promise<void> {
  const { manager, context } = browser;
  const own = new Listing(manager, context.sessionManager.getSessionId());
  const all = new Listing(manager, undefined);
  // A store that cannot be opened is an error to show, not an empty list.
  await manager.list({ newest: 1 });
  const runs: RunSource = (showsAll, options) => (showsAll ? all : own).read(options);
  await showList(
    async (...scope) => withBatchRows(await runs(...scope), manager.store),
    { showsAll: false, filter: "" },
    runs,
    browser,
  );
}

async function showList(
  source: RunSource,
  bookmark: Bookmark,
  runs: RunSource,
  browser: BrowserContext,
): Promise<void> {
  const open = async (picked: NonNullable<Picked>): Promise<void> => {
    if (picked === "stop all") return stopAll(browser);
    const rows = await source(bookmark.showsAll);
    const row = rows.find(({ id }) => id === picked.id);
    if (row?.tasks === undefined)
      return showRun(picked.id, {
        ...browser,
        changed: rows.filter(({ unapplied, tasks }) => unapplied && tasks === undefined).map(({ id }) => id),
      });
    const tasks: RunSource = async (...scope) => (await runs(...scope)).filter(({ batch }) => batch === row.id);
    return showList(tasks, { showsAll: bookmark.showsAll, filter: "", batchName: row.label }, runs, browser);
  };
  const { screens } = browser;
  for (;;) {
    const picked = await screens.pick(source, bookmark);
    if (!picked) return;
    await open(picked).catch((error) => showError(browser, error));
  }
}

async function showRun(first: string, browser: BrowserContext): Promise<void> {
  let id = first;
  const read = (): Promise<DescribedRun> => browser.manager.describe(id);
  for (;;) {
    const label = await browser.screens.detail(read, (run) => [...actionsFor(run, browser).keys()]);
    if (label === undefined) return;
    // The run's state may have changed while the menu was open.
    const run = await read();
    const perform = actionsFor(run, browser).get(label);
    if (!perform) {
      showError(browser, `The run is now ${run.state}, so "${label}" no longer applies.`);
      continue;
    }
    const launched = await perform().catch((error) => showError(browser, error));
    if (typeof launched === "string") id = launched;
  }
}

async function stopAll({ manager, context: { ui } }: BrowserContext): Promise<void> {
  const { liveIds, subscribedIds } = manager;
  const running = liveIds.length + subscribedIds.length;
  if (running === 0) return ui.notify("No subagent is running.", "info");
  if (!(await ui.confirm("Stop all?", `This stops ${plural(running, "subagent")}.`))) return;
  await Promise.all([manager.stopAll(), ...subscribedIds.map((id) => manager.stop(id, { caller: "user" }))]);
}

function showError({ context }: BrowserContext, error: unknown): void {
  context.ui.notify(plain(messageOf(error)), "error");
}
