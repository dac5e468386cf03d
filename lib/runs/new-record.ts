import { join } from "node:path";
import * as v from "valibot";
import type { Plan } from "../config/plan.ts";
import { sandboxOf } from "../config/sandbox.ts";
import type { Owner } from "../domain/owner.ts";
import { type Accounting, Progress, type RunRecord } from "../domain/record.ts";
import { oneLine } from "../shared/text/plain.ts";
import { mask } from "../shared/text/secrets.ts";
import { clip } from "../shared/text/wording.ts";

const EXCERPT_LIMIT = 60;

interface Start {
  id: string;
  folder: string;
  owner: Owner;
  /** The parent run's ID. */
  parent: string | undefined;
  /** The ledger's own totals, which it goes on updating. */
  accounting: Accounting;
}

let sequence = 0;

/** The record that a run starts with. What comes before `...earlier` is a default, and what follows it is this plan's. */
export function newRecord(plan: Plan, { id, folder, owner, parent, accounting }: Start): RunRecord {
  const { request, options, session } = plan;
  const earlier = plan.from?.record;
  const startedAt = Date.now();
  return {
    id,
    startedAt,
    sequence: sequence++,
    attempts: 1,
    transcriptPath: join(folder, "transcript.jsonl"),
    sessionId: plan.sessionId,
    countedUntil: earlier?.id ? undefined : 0,
    ...earlier,
    state: "running",
    label: request.label,
    role: request.role,
    excerpt: excerptOf(plan),
    mode: request.mode ?? "background",
    cwd: session.projectDir,
    trusted: session.trusted,
    approved: plan.approved,
    worker: plan.settings.worker,
    progress: { ...v.parse(Progress, { ...earlier?.progress, lastEventAt: startedAt }), accounting },
    owner,
    verification: plan.verification,
    sandbox: sandboxOf(plan),
    batch: options.batch,
    parent,
    inherited: plan.inherited,
    detached: options.isDetached,
  };
}

/** The start of the prompt, which names a run that has no label. */
export function excerptOf({ request: { label, prompt }, from }: Plan): string | undefined {
  if (label) return undefined;
  const text = from?.record.excerpt ?? prompt;
  return clip(oneLine(mask(text.slice(0, 4 * EXCERPT_LIMIT))), EXCERPT_LIMIT);
}
