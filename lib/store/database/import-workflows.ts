// Reads the records of pi-extensible-workflows, from 5.7 and from the releases before it.

import * as v from "valibot";
import { Accounting, Progress, RunError, type RunRecord, RunStatus } from "../../domain/record.ts";
import { RunRequest } from "../../domain/request.ts";
import { settled } from "../../domain/states.ts";
import { endings } from "../../shared/endings.ts";
import { isPlainObject } from "../../shared/input/schemas.ts";
import { isDeadOrNewerThan, newOwner } from "../../system/processes/owners.ts";
import type { StoredRun } from "./format.ts";

/** Treats an invalid field as missing, so that it does not prevent the whole run from being imported. */
function lenient<Schema extends v.GenericSchema>(schema: Schema) {
  return v.fallback(v.optional(schema), undefined);
}

const AttemptDetails = v.object({
  session: lenient(v.object({ locator: v.object({ sessionFile: v.string() }) })),
  setup: lenient(v.object({ cwd: v.string() })),
});

const ForeignStatus = v.object({
  ...v.pick(RunStatus, ["id", "state", "startedAt"]).entries,
  sessionId: lenient(RunStatus.entries.sessionId),
  finishedAt: lenient(v.number()),
  attempts: lenient(v.number()),
  attemptDetails: lenient(v.array(AttemptDetails)),
  progress: lenient(Progress),
  error: lenient(RunError),
  owner: lenient(v.object({ pid: v.pipe(v.number(), v.integer(), v.minValue(1)) })),
  worktreeContext: lenient(v.object({ cwd: v.string() })),
  accounting: lenient(Accounting),
  usage: lenient(v.object({ tokens: Accounting, cost: v.number() })),
  toolCalls: lenient(Progress.entries.toolCalls),
  lastEventAt: lenient(v.number()),
});

interface RunFiles {
  status: Record<string, unknown>;
  request: Record<string, unknown> | undefined;
  value: unknown;
  failure: unknown;
}

export async function adoptRun(files: RunFiles): Promise<StoredRun | undefined> {
  const parsed = v.safeParse(ForeignStatus, files.status);
  if (!parsed.success) return undefined;
  const { attemptDetails, owner, worktreeContext, accounting, usage, toolCalls, lastEventAt, ...status } =
    parsed.output;
  const request = files.request && modernRequest(files.request);
  const attempt = attemptDetails?.at(-1);
  const error = v.parse(lenient(RunError), files.failure) ?? status.error;
  const spent = accounting ?? (usage && { ...usage.tokens, cost: usage.cost });
  const record: RunRecord = {
    ...status,
    adopted: true,
    sequence: 0,
    label: v.parse(lenient(v.string()), request?.label),
    role: v.parse(lenient(v.string()), request?.role),
    mode: request?.mode === "foreground" ? "foreground" : "background",
    // In a worktree run, the attempt's directory was the worktree, which has gone.
    cwd: request?.worktree ? worktreeContext?.cwd : attempt?.setup?.cwd,
    attempts: status.attempts ?? 1,
    progress: status.progress ?? v.parse(Progress, { accounting: spent, toolCalls, lastEventAt }),
    error: status.state === "failed" ? error : undefined,
    transcriptPath: attempt?.session?.locator.sessionFile,
  };
  const { value } = files;

  if (record.state !== "running") return { record, request, value };
  if (owner && !(await isDeadOrNewerThan(owner.pid, record.startedAt)))
    return { record: { ...record, owner: { ...newOwner(), pid: owner.pid } }, request, isExternal: true };
  if (value !== undefined) return { record: settled(record, endings.answered(value)), request, value };
  return { record: { ...settled(record, endings.interrupted()), ...(error && { error }) }, request };
}

/** Before 5.6, a request could have a `thinking` key, and an object as its role. */
function modernRequest(old: Record<string, unknown>): Record<string, unknown> {
  const { name, ...overrides } = isPlainObject(old.role) ? old.role : { name: old.role };
  const merged: Record<string, unknown> = { ...overrides, ...old, role: name };
  if (typeof merged.thinking === "string" && typeof merged.model === "string") merged.model += `:${merged.thinking}`;
  return Object.fromEntries(
    Object.entries(merged).filter(([key, value]) => key in RunRequest.entries && value !== undefined),
  );
}
