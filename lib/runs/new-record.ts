import { randomUUID } from "node:crypto";
import * as v from "valibot";
import type { Plan } from "../launch/plan.ts";
import type { Owner } from "../recovery/owner.ts";
import { Progress, type RunRecord } from "./record.ts";

let sequence = 0;

export function newRecord(
  { request, parent, settings, origin, session: { model, thinking } }: Plan,
  owner: Owner,
): RunRecord {
  const startedAt = Date.now();
  const state = { model: { provider: model.provider, model: model.id, thinking }, thinking };
  return {
    id: origin.batch?.runId ?? randomUUID(),
    state: "running",
    label: request.label,
    role: request.role,
    mode: request.mode ?? "background",
    sessionId: parent.sessionId,
    cwd: parent.cwd,
    trusted: parent.trusted,
    worker: settings.worker,
    startedAt,
    sequence: sequence++,
    attempts: 1,
    progress: v.parse(Progress, { state, lastEventAt: startedAt }),
    owner,
    retryOf: origin.retryOf,
    continues: origin.continues?.id,
    batch: origin.batch?.id,
  };
}
