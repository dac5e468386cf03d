// The commands that apply, discard and undo runs' changes.

import type { MergeControl } from "../../../batch/merge/context.ts";
import { outcomeOf, type Resolved, runToReport, throwUnlessDone } from "../../../batch/merge/resolution.ts";
import { resolveChanges } from "../../../batch/merge/resolve.ts";
import { ApplyOptions, type ChangeAction } from "../../../domain/changes/apply.ts";
import { flagsSentence } from "../../../domain/changes/flags.ts";
import { parseArguments } from "../../../domain/request.ts";
import { shortId } from "../../../domain/views.ts";
import { oneLine } from "../../../shared/text/plain.ts";
import { dollars, plural } from "../../../shared/text/wording.ts";
import { CHANGE_ACTIONS } from "../../../store/user-actions.ts";
import { countBranches } from "../../../worktrees/branches.ts";
import { type NamedRun, namedRuns } from "../named-runs.ts";
import { EXIT, type Shell } from "../shell.ts";

interface ChangesFlags extends Omit<ApplyOptions, "maxCostUsd"> {
  json?: boolean;
  from?: string;
  maxCost?: number;
}

/** A task that never started has no run. */
type Row = Omit<Resolved, "id"> & Pick<NamedRun, "key" | "id">;

const MANY_BRANCHES = 5;
const PAST = { apply: "applied", discard: "discarded", undo: "undone" } as const;

/** The runs are given either by `idPrefixes`, or by `from`, which is a batch's results. */
export async function change(
  shell: Shell,
  action: ChangeAction,
  idPrefixes: string[],
  { json, from, maxCost, ...otherFlags }: ChangesFlags,
): Promise<void> {
  const options = parseArguments(ApplyOptions, { ...otherFlags, maxCostUsd: maxCost });
  const { store } = await shell.access();
  const runs = await namedRuns(shell, idPrefixes, from);
  const ids = runs.flatMap(({ id }) => id ?? []);
  const isBatch = from !== undefined;
  const isOneRun = idPrefixes.length === 1;
  // The work of a run that failed is applied only if the user names that run by itself.
  const selection = { ...options, named: isBatch ? undefined : ids, isBatch, isOnlyCompleted: !isOneRun };
  const control = controlOf(shell);
  const resolve = (): Promise<Resolved[]> =>
    shell.exitAsFailureOnError(() => resolveChanges(store, action, ids, selection, control));
  // Only a repair spends anything, and watching for that loads Pi.
  const resolved = await (options.repair ? shell.reportingUsage(resolve) : resolve());

  if (!options.dryRun) await tellConversations(shell, action, resolved, options);
  if (!json) await sayWarningsAndNotes(shell, action, resolved, options);
  const needsReport = !isOneRun || options.dryRun || options.deleteBranches || options.branch;
  if (!needsReport) return printOne(shell, action, resolved[0] as Resolved, { json });

  const rows = rowsOf(runs, resolved);
  // Skipping a batch's failed runs is expected, but skipping a run that the user named is a failure.
  const isFailure = ({ outcome }: Row): boolean => outcome === "refused" || (outcome === "skipped" && !isBatch);
  if (rows.some(isFailure)) shell.exitCode = EXIT.failed;
  const outcomes = rows.map((row) => outcomeOf(row as Resolved));
  await shell.print(outcomes, () => report(rows, action, options), { json });
}

function controlOf(shell: Shell): MergeControl {
  return {
    manager: () => shell.manager(),
    parent: () => shell.parent(),
    cwd: process.cwd(),
    signal: shell.interruption(),
    onProgress: (message) => shell.say(message),
  };
}

/** Leaves one note for each conversation whose runs were changed. */
async function tellConversations(
  shell: Shell,
  action: ChangeAction,
  resolved: Resolved[],
  { branch }: ApplyOptions,
): Promise<void> {
  const { store } = await shell.access();
  const changed = resolved.filter(({ outcome }) => outcome === PAST[action]);
  const done = (await Promise.all(changed.map((run) => runToReport(store, run)))).filter((run) => run !== undefined);
  const deed = branch ? `committed to the branch ${branch} the changes of` : CHANGE_ACTIONS[action];
  for (const [first, ...others] of Map.groupBy(done, ({ sessionId }) => sessionId).values()) {
    const andOthers = others.length > 0 ? ` ${plural(others.length, "other run")} and` : "";
    if (first) await shell.recordUserAction(first, deed + andOthers);
  }
}

/** `resolved` has an outcome for each of the runs that has an ID, in their order. */
function rowsOf(runs: NamedRun[], resolved: Resolved[]): Row[] {
  const inOrder = resolved.values();
  return runs.map(({ key, id, hadNoChanges }): Row => {
    if (!id) return { key, id, outcome: "skipped", reason: "It never started." };
    const resolution = inOrder.next().value as Resolved;
    if (resolution.code === "RUN_NOT_FOUND" && hadNoChanges) return { key, id, outcome: "unchanged" };
    return { key, ...resolution };
  });
}

async function sayWarningsAndNotes(
  shell: Shell,
  action: ChangeAction,
  resolved: Resolved[],
  options: ApplyOptions,
): Promise<void> {
  for (const warning of new Set(resolved.flatMap(({ warnings }) => warnings ?? []))) shell.say(`Warning: ${warning}`);
  if (action === "apply") for (const note of await closingNotes(resolved, options)) shell.say(note);
}

async function closingNotes(resolved: Resolved[], { dryRun, deleteBranches }: ApplyOptions): Promise<string[]> {
  const notes: string[] = [];
  const costs = resolved.flatMap(({ repairCostUsd }) => repairCostUsd ?? []);
  const total = costs.reduce((sum, cost) => sum + cost, 0);
  if (costs.length > 0) notes.push(`The repairs of ${plural(costs.length, "run")} cost ${dollars(total)}.`);

  const merged = resolved.filter(({ outcome }) => outcome === "applied" || outcome === "already");
  const worktrees = merged.flatMap(({ record }) => record?.checkout ?? []);
  const left = dryRun || deleteBranches || worktrees.length < MANY_BRANCHES ? 0 : await countBranches(worktrees);
  if (left >= MANY_BRANCHES)
    notes.push(`${left} merged runs still have a subagent-* branch. To remove those, add --delete-branches.`);
  return notes;
}

async function printOne(
  shell: Shell,
  action: ChangeAction,
  resolved: Resolved,
  flags: { json?: boolean },
): Promise<void> {
  await shell.exitAsFailureOnError(async () => throwUnlessDone(resolved, action));
  const { changes } = await (await shell.access()).inspect(resolved.latest ?? resolved.id);
  const text = [doneText(action, resolved), ...notesOf(resolved)].join("\n");
  await shell.print({ ...outcomeOf(resolved), changes }, () => text, flags);
}

function doneText(action: ChangeAction, resolved: Resolved): string {
  const { id, files = [], target, record } = resolved;
  if (action === "discard") return `Discarded. "subagents undo ${shortId(id)}" brings the changes back.`;
  if (resolved.isFound) return `${resolved.reason} Nothing was written.`;
  const withFiles = (heading: string): string => [heading, ...files].join("\n  ");
  if (action === "apply") return withFiles(`Applied in ${target}:`);
  return withFiles(record?.discarded ? "Brought back:" : `Undone in ${target}:`);
}

/** Skipped and refused runs need the user's attention, so they are listed last, next to the totals. */
function report(rows: Row[], action: ChangeAction, { dryRun, branch }: ApplyOptions): string {
  const done = PAST[action];
  const words = {
    [done]: dryRun ? `would be ${done}` : done,
    already: `${done} before`,
    unchanged: action === "undo" ? "with nothing to undo" : "with no changes",
    skipped: "skipped",
    refused: "refused",
  };
  const groups = Object.entries(words).map(([kind, word]) => ({
    word,
    runs: rows.filter(({ outcome }) => outcome === kind),
  }));
  const lineOf = (row: Row, word: string): string => {
    const detail = row.reason ?? [`${plural(row.files?.length ?? 0, "file")}.`, ...notesOf(row)].join(" ");
    return `${oneLine(nameOf(row))}: ${word}. ${detail.replaceAll("\n", "\n    ")}`;
  };
  const lines = groups.flatMap(({ word, runs }) =>
    runs.filter(({ outcome, reason }) => outcome === done || reason).map((row) => lineOf(row, word)),
  );
  const targets = new Set(
    rows.flatMap(({ outcome, target, record }) => (outcome === done && target && !record?.discarded ? target : [])),
  );
  const where = [...targets].map((target) => (branch ? `On the branch ${target}:` : `In ${target}:`));
  const totals = groups
    .filter(({ runs }, at) => at === 0 || runs.length > 0)
    .map(({ word, runs }) => `${runs.length} ${word}`);
  return [...where, ...lines, `${totals.join(", ")}.`].join("\n");
}

function notesOf({
  latest,
  joined,
  repairedBy,
  flags,
}: Pick<Row, "latest" | "joined" | "repairedBy" | "flags">): string[] {
  return [
    ...(latest ? [`These are the changes of its later run, ${shortId(latest)}.`] : []),
    ...(joined ? [`Its lines were joined with others added at the same place in ${joined.join(", ")}.`] : []),
    ...(repairedBy ? [`It was repaired by run ${shortId(repairedBy)}.`] : []),
    ...(flags ? [flagsSentence(flags)] : []),
  ];
}

function nameOf({ key, id, record }: Row): string {
  return [typeof key === "string" && /\p{L}/u.test(key) ? key : (record?.label ?? key), id && `(${shortId(id)})`]
    .filter((part) => part !== undefined && part !== null)
    .join(" ");
}
