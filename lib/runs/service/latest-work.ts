// `latestOf` for a front end that has only IDs, such as the command inside a sandbox.

import { type Latest, stillGoing } from "../../domain/latest.ts";
import type { RunDetail } from "../../domain/views.ts";
import type { RunsById } from "./run-access.ts";

export type LatestWork = Latest<RunDetail> & { named: RunDetail };

export async function latestWork(runs: RunsById, id: string): Promise<LatestWork> {
  const { prompt, live, can, changeState, latest, ...named } = await runs.describe(id);
  if (!latest) {
    const changed = named.changes ? [named] : [];
    return { named, newest: named, result: named, changed, accounting: named.progress.accounting };
  }
  const inspect = async (other: string): Promise<RunDetail> => (other === named.id ? named : runs.inspect(other));
  return {
    named,
    newest: await inspect(latest.newest),
    result: await inspect(latest.result),
    changed: await Promise.all(latest.changed.map(inspect)),
    accounting: latest.accounting,
  };
}

/** The run whose patch is shown for a single ID. Throws while a successor is still making it. */
export function newestChangesOf({ named, result, changed }: LatestWork): RunDetail | undefined {
  if (result.id !== named.id && result.state === "running") throw stillGoing(named.id, result.id);
  return changed.at(-1);
}
