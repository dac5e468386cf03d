// One machine's turn at one task.

import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { endings } from "../../../protocol/endings.ts";
import { ignore, messageOf } from "../../../protocol/errors.ts";
import { NO_FILE } from "../../../protocol/file-version.ts";
import { onAbort, unlessAborted } from "../../../protocol/waiting.ts";
import type { Plan } from "../../launch/plan.ts";
import type { Manager } from "../../runs/manager.ts";
import type { Pace, Parent } from "../../shapes/parent.ts";
import { type RunRecord, withWarning } from "../../shapes/record.ts";
import type { RunRequest } from "../../shapes/request.ts";
import { settled } from "../../shapes/states.ts";
import type { StoredRun } from "../../store/format.ts";
import { isInside } from "../../worktrees/redirects.ts";
import { wasCutShort } from "../task.ts";
import type { VerifyCheck } from "../verify-check.ts";
import { Courier } from "./courier.ts";
import type { Journal } from "./journal.ts";
import type { Mask } from "./mask.ts";
import { type Parcel, unpack } from "./parcel.ts";
import { planFrom } from "./terms.ts";
import type { Header, Terms } from "./wire.ts";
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

export interface Errand extends Pick<Header, "keepGoing" | "retryFailed"> {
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
  verifyCheck: VerifyCheck;
}

/** Resolves to whether the task needs no more from this machine. If it rejects, the machine is at fault. */
export async function runErrand(errand: Errand, host: Host, signal: AbortSignal): Promise<boolean> {
  const { request, terms, workplace, verifyCheck } = errand;
  const trusted = host.parent.trusted && errand.trusted;
  const parent = { ...host.parent, trusted, approved: trusted };
  const plan = await planFrom(request, terms, { parent, installation: host.manager.installation, workplace });
  const admission = await verifyCheck.admit(plan, signal, errand);
  if (!admission) return false;
  plan.origin.baseline = admission.baseline;
  let ended: RunRecord | undefined;
  const onEnd = (record: RunRecord): void => {
    ended = record;
  };
  return execute(plan, errand, { ...host, parent }, signal, onEnd).finally(() => admission.end(ended));
}

async function execute(
  plan: Plan,
  errand: Errand,
  host: Host,
  outer: AbortSignal,
  onEnd: (record: RunRecord) => void,
): Promise<boolean> {
  const { request, parcel, workplace, pace } = errand;
  const { manager, parent, runsPerWorker } = host;
  const { archive } = manager;
  // An ID of its own, since the starter or the last holder may share this store and this repository.
  const id = randomUUID();
  plan.origin.batch = { id: GUEST, runId: id, runsPerWorker, resumes: !!parcel, retriesFailures: errand.retryFailed };
  if (parcel) await unpack(parcel, { own: { id, batch: GUEST, cwd: workplace.cwd }, request, ...workplace }, archive);

  await errand.mask.learn(plan, parent);
  const courier = new Courier(errand);
  const fenced = new AbortController();
  const signal = AbortSignal.any([outer, fenced.signal]);
  const read = async (): Promise<StoredRun> => {
    const { record, value } = await manager.find(id);
    const noted = withWarning(record, record.changes && !request.worktree ? OWN_WORKTREE : undefined);
    const left =
      record.ignoredFiles && `The ignored files that it made are in ${record.ignoredFiles.directory} on ${host.name}.`;
    // Only the snapshot's files are the same on the starter.
    const filesRead = Object.entries(record.filesRead ?? {}).filter(
      ([path, version]) => version !== NO_FILE && isInside(workplace.repository.root, resolve(workplace.cwd, path)),
    );
    return {
      record: { ...withWarning(noted, left), filesRead: Object.fromEntries(filesRead), machine: host.name },
      value,
    };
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
  onEnd(run.record);
  const { state, cause } = run.record;
  // Whether the verify command is at fault is for the starter to decide.
  const hasEnded = state === "stopped" || cause === "baseline" || !wasCutShort(run.record);
  // The signal that ends a worker may have killed the run's commands too. Without one, somebody here has stopped it.
  const isFinal = signal.aborted ? state === "completed" : hasEnded;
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
