// When a notice starts a turn of the parent's. Each turn rereads the whole conversation, so results share one.
import type { Notice } from "../../../domain/views.ts";

/** The longest that a result waits for the runs that were launched with it. */
const SIBLING_WAIT_MS = 120_000;

/** How long until these notices must start a turn: 0 if now, and undefined if none of them starts one. */
export function wakeUpDelay(
  notices: Notice[],
  hasRunningSibling: (id: string) => boolean,
  now: number,
): number | undefined {
  const delays = notices
    .filter(({ isQuiet }) => !isQuiet)
    .map(({ id, state, finishedAt = 0 }) => {
      const mayWait = state === "completed" && hasRunningSibling(id);
      return mayWait ? Math.max(0, finishedAt + SIBLING_WAIT_MS - now) : 0;
    });
  return delays.length > 0 ? Math.min(...delays) : undefined;
}
