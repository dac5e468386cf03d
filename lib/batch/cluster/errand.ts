// One machine's turn at one task.

import { randomUUID } from "node:crypto";
import { endings } from "../../../protocol/endings.ts";
import { ignore, messageOf } from "../../../protocol/errors.ts";
import { onAbort, unlessAborted } from "../../../protocol/waiting.ts";
import type { Manager } from "../../runs/manager.ts";
import type { Pace, Parent } from "../../shapes/parent.ts";
import { withWarning } from "../../shapes/record.ts";
import type { RunRequest } from "../../shapes/request.ts";
import { settled } from "../../shapes/states.ts";
import type { StoredRun } from "../../store/format.ts";
import { wasCutShort } from "../task.ts";
import { Courier } from "./courier.ts";
import type { Journal } from "./journal.ts";
import type { Mask } from "./mask.ts";
import { type Parcel, unpack } from "./parcel.ts";
import { planFrom } from "./terms.ts";
import type { Terms } from "./wire.ts";
import { dismiss, GUEST, type Workplace } from "./workplace.ts";

const OWN_WORKTREE =
  'It ran on a worker, so its edits are saved as changes and are not in your files. Take them with "subagents apply".';

/** What a machine lends each of its tasks. */
export interface Host {
  name: string;
  manager: Manager;
  parent: Parent;
  runsPerWorker: number;
  /** Each is called when its run makes progress. */
  watchers: Map<string, () => void>;
}

export interface Errand {
  request: RunRequest;
  terms: Terms;
  /** Where another machine left off. */
  parcel: Parcel | undefined;
  journal: Journal;
  holder: string;
  snapshot: string;
  workplace: Workplace;
  trusted: boolean;
  pace: Pace;
  mask: Mask;
}

/** Resolves to whether the task needs no more from this machine. If it rejects, the machine is at fault. */
export async function runErrand(errand: Errand, host: Host, outer: AbortSignal): Promise<boolean> {
  const { request, terms, parcel, workplace, pace } = errand;
  const { manager, runsPerWorker } = host;
  const { archive, installation } = manager;
  const parent = { ...host.parent, trusted: host.parent.trusted && errand.trusted };
  const plan = await planFrom(request, terms, { parent, installation, workplace });
  // An ID of its own, since the starter or the last holder may share this store and this repository.
  const id = randomUUID();
  plan.origin.batch = { id: GUEST, runId: id, runsPerWorker, resumes: !!parcel };
  if (parcel) await unpack(parcel, { own: { id, batch: GUEST, cwd: workplace.cwd }, request, ...workplace }, archive);

  await errand.mask.learn(plan, parent);
  const courier = new Courier(errand);
  const fenced = new AbortController();
  const signal = AbortSignal.any([outer, fenced.signal]);
  const read = async (): Promise<StoredRun> => {
    const { record, value } = await manager.find(id);
    const noted = withWarning(record, record.changes && !request.worktree ? OWN_WORKTREE : undefined);
    return { record: { ...noted, machine: host.name }, value };
  };
  const send = async (run: () => Promise<StoredRun>, isFinal?: boolean): Promise<void> => {
    if (!(await courier.send(run, isFinal))) fenced.abort();
  };
  // One that fails is made up for by the next, and the last one's failure is reported.
  const checkpoint = (): Promise<void> => send(read).catch(ignore);
  // No request is made before the turn that it follows is safe.
  const paced: Pace = {
    ...pace,
    send: (exchange, size, signal) => unlessAborted(signal, checkpoint()).then(() => pace.send(exchange, size, signal)),
  };
  await manager.execute(plan, { ...parent, pace: paced });
  host.watchers.set(id, checkpoint);
  await manager.wait(id).finally(onAbort(signal, () => manager.stop(id).catch(ignore)));
  host.watchers.delete(id);

  const run = await read();
  const { state } = run.record;
  // The signal that ends a worker may have killed the run's commands too. Without one, somebody here has stopped it.
  const isFinal = signal.aborted ? state === "completed" : state === "stopped" || !wasCutShort(run.record);
  try {
    await send(async () => run, isFinal);
  } catch (error) {
    if (signal.aborted) return false;
    const reason = `The run could not be sent back, since ${messageOf(error)}. It is still on ${host.name}, as ${id}.`;
    const bare = { ...run.record, state: "running" as const, checkout: undefined, transcriptPath: undefined };
    await send(async () => ({ record: settled(bare, endings.noWorktree(reason)) }), true);
    return true;
  }
  await dismiss(run.record, archive).catch(ignore);
  return isFinal || fenced.signal.aborted;
}
