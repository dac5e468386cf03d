import { readFile } from "node:fs/promises";
import { unfinishedFollowUp } from "../../../domain/latest.ts";
import type { RunDetail } from "../../../domain/views.ts";
import { nameOf, shortId } from "../../../domain/views.ts";
import { type FileStat, patchStats } from "../../../git/patch.ts";
import { latestWork, newestChangesOf } from "../../../runs/service/latest-work.ts";
import { SubagentError } from "../../../shared/errors.ts";
import { plural } from "../../../shared/text/wording.ts";
import { namedRuns } from "../named-runs.ts";
import type { Shell } from "../shell.ts";

interface DiffFlags {
  json?: boolean;
  from?: string;
  stat?: boolean;
}

type Changed = RunDetail & { key?: string | number; changes: NonNullable<RunDetail["changes"]> };

export async function diff(shell: Shell, prefixes: string[], { from, stat, json }: DiffFlags): Promise<void> {
  const stored = await shell.runs();
  const isSingle = prefixes.length === 1;
  const byId = new Map<string, Changed>();
  for (const { key, id, hadNoChanges } of await namedRuns(shell, prefixes, from)) {
    if (!id) continue;
    const latest = await latestWork(stored, id).catch((error) => {
      if (error.code !== "RUN_NOT_FOUND" || !hadNoChanges) throw error;
      return undefined;
    });
    if (!latest) continue;
    const { newest, changed } = latest;
    if (isSingle && !newestChangesOf(latest))
      throw new SubagentError("WORKTREE_FAILED", `Run ${newest.id} has no saved changes.`);
    const warning = unfinishedFollowUp(latest);
    if (warning) shell.say(`Warning: ${warning}`);
    for (const run of isSingle ? changed.slice(-1) : changed) {
      if (isSingle && run.id !== id) shell.say(`These are the changes of its later run, ${shortId(run.id)}.`);
      if (run.changes) byId.set(run.id, { ...run, key, changes: run.changes });
    }
  }

  const runs = [...byId.values()];
  if (json) {
    const all: object[] = [];
    for (const { key, id, changes } of runs)
      all.push({
        key,
        id,
        ...changes,
        ...(stat ? { stat: await patchStats(changes) } : { diff: await readFile(changes.patch, "utf8") }),
      });
    return shell.print(isSingle ? all[0] : all, String, { json });
  }
  if (runs.length === 0) shell.say("None of these runs has changes.");
  for (const run of runs) {
    // `git apply` skips such a line, so the whole output is still a patch.
    if (!isSingle)
      await shell.print(
        run,
        () => `# ${nameOf(run)} (${shortId(run.id)}, ${run.changes.applied ? "applied" : run.state})`,
        {},
      );
    const content = stat ? statText(await patchStats(run.changes)) : await readFile(run.changes.patch);
    // A pipe gets the patch unmodified, so that it can still be applied.
    await (stat || process.stdout.isTTY ? shell.print(run, () => String(content).trimEnd(), {}) : shell.write(content));
  }
  if (stat && runs.length > 1)
    await shell.write(
      `${plural(runs.length, "run")} changed ${plural(new Set(runs.flatMap(({ changes }) => changes.files)).size, "file")}.\n`,
    );
}

function statText(files: FileStat[]): string {
  const lineOf = ({ path, added, removed, isEmptied, movedTo }: FileStat): string =>
    `${`+${added}`.padStart(6)} ${`-${removed}`.padStart(6)}  ${path}${movedTo ? ` (moved to ${movedTo})` : isEmptied ? " (deleted or emptied)" : ""}`;
  return files.map(lineOf).join("\n");
}
