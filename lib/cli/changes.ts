// The commands that apply and discard runs' changes.

import { type NamedRun, readResults } from "../batch/input/read-results.ts";
import { shortId } from "../domain/views.ts";
import { invalid } from "../input/issues.ts";
import type { ChangeAction, Resolution } from "../runs/changes.ts";
import { CHANGE_ACTIONS } from "../store/user-actions.ts";
import { oneLine } from "../text/plain.ts";
import { plural } from "../text/wording.ts";
import { EXIT, type Shell } from "./shell.ts";

type Named = NamedRun & Resolution;

interface ChangesFlags {
  json?: boolean;
  from?: string;
  dryRun?: boolean;
  deleteBranches?: boolean;
}

const PAST = { apply: "applied", discard: "discarded" } as const;

export async function resolveChanges(
  shell: Shell,
  action: ChangeAction,
  prefixes: string[],
  flags: ChangesFlags,
): Promise<void> {
  const { from, dryRun, deleteBranches } = flags;
  if ((from === undefined) === (prefixes.length === 0))
    throw invalid("Give either runs' IDs, or --from and a batch's results");
  const manager = await shell.manager();
  const named: NamedRun[] = from === undefined ? [] : await readResults(from);
  for (const prefix of prefixes) named.push({ id: (await manager.inspect(await shell.completeId(prefix))).id });
  const [only] = prefixes.length === 1 ? named : [];
  if (only?.id && !dryRun && !deleteBranches) return resolveOne(shell, action, only.id, flags);

  const runs = [...new Map(named.map((run) => [run.id ?? run, run])).values()];
  const ids = runs.flatMap(({ id }) => id ?? []);
  const options = { isDryRun: dryRun, isOnlyCompleted: !only, deletesBranches: deleteBranches };
  const resolved = (
    await shell.exitAsFailureOnError(() => manager.history.resolveChanges(action, ids, options))
  ).values();
  const all = runs.map((run): Named => {
    if (!run.id) return { ...run, outcome: "skipped", reason: "It never started." };
    const resolution = resolved.next().value as Resolution;
    // Pruning keeps runs with unapplied changes, so a missing run that had no changes is not an error.
    return { ...run, ...(resolution.code === "RUN_NOT_FOUND" && !run.changes ? { outcome: "unchanged" } : resolution) };
  });
  // Skipping a batch's failed runs is expected, but skipping a run that the user named is a failure.
  if (all.some(({ outcome }) => outcome === "refused" || (outcome === "skipped" && from === undefined)))
    shell.exitCode = EXIT.failed;

  const done = all.flatMap(({ outcome, record }) => (outcome === "done" && record && !dryRun ? [record] : []));
  for (const [first, ...others] of Map.groupBy(done, ({ sessionId }) => sessionId).values())
    if (first)
      await shell.recordUserAction(
        first,
        `${CHANGE_ACTIONS[action]}${others.length > 0 ? ` ${plural(others.length, "other run")} and` : ""}`,
      );
  const data = all.map(({ key, id, outcome, reason, record }) => ({
    key,
    id,
    outcome: outcome === "done" ? PAST[action] : outcome,
    reason,
    files: record?.changes?.files,
  }));
  await shell.print(data, () => report(all, dryRun ? `would be ${PAST[action]}` : PAST[action], action), flags);
}

async function resolveOne(shell: Shell, action: ChangeAction, id: string, flags: ChangesFlags): Promise<void> {
  const manager = await shell.manager();
  await shell.exitAsFailureOnError(() => manager.history.resolveChanges(action, [id], { isStrict: true }));
  const run = await manager.inspect(id);
  await shell.recordUserAction(run, CHANGE_ACTIONS[action]);
  const { changes } = run;
  await shell.print(
    { id, changes },
    () => (changes ? ["Applied:", ...changes.files].join("\n  ") : "Discarded."),
    flags,
  );
}

/** Skipped and refused runs need the user's attention, so they are listed last, next to the totals. */
function report(all: Named[], done: string, action: ChangeAction): string {
  const words = {
    done,
    already: `${PAST[action]} before`,
    unchanged: "with no changes",
    skipped: "skipped",
    refused: "refused",
  };
  const groups = Object.entries(words).map(([kind, word]) => ({
    word,
    runs: all.filter(({ outcome }) => outcome === kind),
  }));
  const lines = groups.flatMap(({ word, runs }) =>
    runs
      .filter(({ outcome, reason }) => outcome === "done" || reason)
      .map((run) =>
        oneLine(
          `${nameOf(run)}: ${word}. ${run.reason ?? `${plural(run.record?.changes?.files.length ?? 0, "file")}.`}`,
        ),
      ),
  );
  const totals = groups
    .filter(({ runs }, at) => at === 0 || runs.length > 0)
    .map(({ word, runs }) => `${runs.length} ${word}`);
  return [...lines, `${totals.join(", ")}.`].join("\n");
}

function nameOf({ key, id, record }: Named): string {
  return [key ?? record?.label, id && `(${shortId(id)})`]
    .filter((part) => part !== undefined && part !== null)
    .join(" ");
}
