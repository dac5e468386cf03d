// What a manager can do about runs that it is not executing itself.

import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { hasWorktree, type RunRecord } from "../domain/record.ts";
import type { Action, DescribedRun } from "../domain/views.ts";
import { belongsElsewhere } from "../processes/owners.ts";
import type { ArgumentsOf } from "../rpc/methods.ts";
import { Peer } from "../rpc/peer.ts";
import { within } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";
import type { StoredRun } from "../store/format.ts";
import type { RunStore } from "../store/run-store.ts";

const POLL_MS = 100;
/** An owner that has been suspended still takes connections. */
const ANSWER_WAIT_MS = 1000;
const RELEASE_WAIT_MS = 120_000;

/** The user may control any run. A model may control those of its own conversation. */
export type Caller = "user" | { sessionId: string | undefined };

/** Gives an order to the manager that has this running run. */
export async function orderOwner<O extends "steer" | "stop">(
  { record, foreignPid }: StoredRun,
  caller: Caller | undefined,
  order: O,
  args: ArgumentsOf<O>,
): Promise<void> {
  const isOwn = caller !== "user" && record.detached && record.sessionId === caller?.sessionId;
  const peer = caller === "user" || isOwn ? await dialOwner(record) : undefined;
  if (!peer) throw belongsElsewhere(record, order, foreignPid);
  await peer.ask(order, args).finally(() => peer.close());
}

export function dialOwner({ owner }: RunRecord): Promise<Peer | undefined> {
  return Peer.dial(owner?.socket);
}

export async function describedByOwner(record: RunRecord): Promise<DescribedRun | undefined> {
  const peer = await dialOwner(record);
  return (
    peer && within(ANSWER_WAIT_MS, peer.ask("describe", { id: record.id }).catch(ignore)).finally(() => peer.close())
  );
}

/** Nothing announces the end of a run whose owner was killed, so this looks. */
export async function awaitRelease(store: RunStore, id: string, signal?: AbortSignal): Promise<StoredRun> {
  for (;;) {
    const stored = await store.find(id);
    if (!stored.record.owner && !stored.foreignPid) return stored;
    await sleep(POLL_MS, undefined, { signal });
  }
}

/** The record of a run that is to go on, once whoever is cleaning up after it has finished. */
export async function takeBack(store: RunStore, id: string): Promise<RunRecord> {
  const { record } = await awaitRelease(store, id, AbortSignal.timeout(RELEASE_WAIT_MS)).catch(() => store.find(id));
  if (record.owner) throw belongsElsewhere(record, "stop");
  return record;
}

/** What would not be refused. */
export function actionsOn({ record, request, foreignPid }: StoredRun, isReachable: boolean): Action[] {
  const { state, owner, changes, checkout, transcriptPath, cwd } = record;
  if (state === "running" || owner || foreignPid) return state === "running" && isReachable ? ["steer", "stop"] : [];
  const mayRunAgain = !!request && (cwd === undefined || existsSync(cwd));
  const allowed: Record<Exclude<Action, "steer" | "stop">, unknown> = {
    retry: mayRunAgain && state !== "completed",
    continue: mayRunAgain && !hasWorktree(record) && transcriptPath && existsSync(transcriptPath),
    apply: changes && !changes.applied && checkout && existsSync(checkout.root),
    discard: checkout,
  };
  return Object.entries(allowed).flatMap(([action, is]) => (is ? [action as Action] : []));
}
