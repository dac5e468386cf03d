// With `bestOf`, each attempt is a task of its own until the end. So it is capped, queued and resumed like any other.

import { changeStateOf } from "../../domain/changes/applied.ts";
import { modelNameOf, type RunRecord, TOKEN_KINDS } from "../../domain/record.ts";
import type { RunRequest } from "../../domain/request.ts";
import { linesChanged, patchStats } from "../../git/patch.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { flagsOf } from "../../worktrees/flags/judge.ts";
import type { BatchResult, BatchSettings, CheckedTask } from "../task.ts";

/** The request of each attempt, or the task's own if there is just the one. */
export function requestsOf(request: RunRequest, { bestOf, models }: BatchSettings): RunRequest[] {
  if (!bestOf) return [request];
  return Array.from({ length: bestOf }, (_, at) => ({
    worktree: "attempt",
    ...request,
    ...(models && { model: models[at % models.length] }),
  }));
}

export function attemptsOf(task: CheckedTask, settings: BatchSettings): CheckedTask[] {
  if (!settings.bestOf) return [task];
  return requestsOf(task.request, settings).map((request, at) => ({
    ...task,
    request,
    key: `${task.key} (attempt ${at + 1})`,
    identity: `${task.identity}/${at}`,
    from: { ...task.from, key: task.key },
  }));
}

/** Yields one result for each task, once all its attempts have theirs. */
export async function* bestResults(
  results: AsyncIterable<BatchResult>,
  { bestOf }: BatchSettings,
  manager: Manager,
): AsyncGenerator<BatchResult> {
  if (!bestOf) return yield* results;
  const byPosition = new Map<number, BatchResult[]>();
  for await (const result of results) {
    const attempts = [...(byPosition.get(result.position) ?? []), result];
    byPosition.set(result.position, attempts);
    if (attempts.length < bestOf) continue;
    byPosition.delete(result.position);
    yield await choose(attempts, manager);
  }
}

async function choose(results: BatchResult[], manager: Manager): Promise<BatchResult> {
  const attempts = await Promise.all(
    results.map(async (result) => {
      const record = result.id ? (await manager.find(result.id)).record : undefined;
      return { result, record, rank: await rankOf(result, record) };
    }),
  );
  const byRank = attempts.toSorted((a, b) => compareRanks(a.rank, b.rank));
  const best = byRank[0]?.result as BatchResult;

  const accounting = { ...best.accounting };
  for (const { result, record } of byRank) {
    const replacedBy = result === best ? undefined : (best.id ?? undefined);
    if (record && record.replacedBy !== replacedBy) await manager.store.amend(record.id, () => ({ replacedBy }));
    if (result === best) continue;
    for (const kind of [...TOKEN_KINDS, "cost"] as const) accounting[kind] += result.accounting[kind];
  }
  const listed = byRank.map(({ result: { id, state, accounting }, record }) => ({
    id,
    state,
    model: record && modelNameOf(record),
    cost: accounting.cost,
  }));
  return { ...best, accounting, attempts: listed };
}

/** The first number that differs decides. */
function compareRanks(a: number[], b: number[]): number {
  return a.map((value, at) => value - (b[at] ?? 0)).find((difference) => difference !== 0) ?? 0;
}

/**
 * Lower is better. An attempt that the user has applied stays the result. One that
 * changed nothing may only show that the command passes anyway, so any that passes with a change is preferred,
 * unless that change is flagged.
 */
async function rankOf({ state, changes, accounting }: BatchResult, record: RunRecord | undefined): Promise<number[]> {
  const changeState = changeStateOf(record ?? { changes });
  const isTaken = changeState === "applied" || changeState === "committed";
  const size = changes ? linesChanged(await patchStats(changes)) : 0;
  const isFlagged = !!record && (await flagsOf(record)).length > 0;
  const flaws = [!isTaken, state !== "completed", !record, changeState === "discarded", isFlagged, !changes];
  return [...flaws.map(Number), size, accounting.cost, record?.startedAt ?? 0, record?.sequence ?? 0];
}
