// Finds the runs that go with others. Any of those may have been pruned.

import type { RunRecord } from "../../domain/record.ts";
import { unlessRunNotFound } from "../../shared/errors.ts";
import type { RunStore } from "../../store/run-store.ts";

/** The records of those of the runs that have not been pruned. */
export async function findRecords(ids: string[], store: RunStore): Promise<RunRecord[]> {
  const found = await Promise.all(ids.map((id) => store.find(id).catch(unlessRunNotFound)));
  return found.flatMap((stored) => stored?.record ?? []);
}

/** The runs' repairs that have ended. */
export function repairsOf(runs: RunRecord[], store: RunStore): Promise<RunRecord[]> {
  return releasedAmong(repairIdsOf(runs), runs, store);
}

/** The runs' repairs, and the attempts that the runs replaced, that have ended. */
export async function repairsAndReplacedOf(runs: RunRecord[], store: RunStore): Promise<RunRecord[]> {
  const ids = new Set(runs.map(({ id }) => id));
  const replaced = Map.groupBy(await store.list(), ({ replacedBy }) => replacedBy);
  // A set's iterator also visits what is added meanwhile, so this follows a chain of retries to its start.
  for (const id of ids) for (const earlier of replaced.get(id) ?? []) ids.add(earlier.id);
  return releasedAmong([...ids, ...repairIdsOf(runs)], runs, store);
}

/** The runs whose changes came as a part of these, as a first draft does with its correction. */
export async function includedRunsOf(runs: RunRecord[], store: RunStore): Promise<RunRecord[]> {
  const included = runs.flatMap(({ checkout: worktree }) => worktree?.includes ?? []);
  const savedById = new Map(included.map(({ id, saved }) => [id, saved]));
  for (const { id } of runs) savedById.delete(id);
  const found = await findRecords([...savedById.keys()], store);
  return found.filter(({ id, checkout: worktree }) => worktree?.saved === savedById.get(id));
}

function repairIdsOf(runs: RunRecord[]): string[] {
  return runs.flatMap(({ repairedBy = [] }) => repairedBy);
}

/** The runs with these IDs that no manager owns, other than the `known` ones. */
async function releasedAmong(ids: string[], known: RunRecord[], store: RunStore): Promise<RunRecord[]> {
  const others = new Set(ids);
  for (const { id } of known) others.delete(id);
  return (await findRecords([...others], store)).filter(({ owner }) => !owner);
}
