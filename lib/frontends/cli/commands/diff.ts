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
  const isSingle = prefixes.length === 1;
  const runs = await changedRuns(shell, prefixes, from);
  if (json) {
    const all: object[] = [];
    for (const run of runs) all.push(await dataOf(run, { stat }));
    return shell.print(isSingle ? all[0] : all, String, { json });
  }

  const printText = (text: string): Promise<void> => shell.print(text, () => text, {});
  if (runs.length === 0) shell.say("None of these runs has changes.");
  for (const run of runs) {
    const { changes } = run;
    // `git apply` skips such a line, so the whole output is still a patch.
    if (!isSingle) await printText(`# ${nameOf(run)} (${shortId(run.id)}, ${changes.applied ? "applied" : run.state})`);
    if (stat) await printText((await patchStats(changes)).map(statLine).join("\n").trimEnd());
    else if (process.stdout.isTTY) await printText((await readFile(changes.patch, "utf8")).trimEnd());
    // A pipe gets the patch unmodified, so that it can still be applied.
    else await shell.write(await readFile(changes.patch));
  }
  if (stat && runs.length > 1) {
    const files = new Set(runs.flatMap(({ changes }) => changes.files));
    await printText(`${plural(runs.length, "run")} changed ${plural(files.size, "file")}.`);
  }
}

/** The runs that hold the named ones' changes now, each once. For a single ID, that is only the newest. */
async function changedRuns(shell: Shell, prefixes: string[], from: string | undefined): Promise<Changed[]> {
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
  return [...byId.values()];
}

async function dataOf({ key, id, changes }: Changed, { stat }: DiffFlags): Promise<object> {
  const content = stat ? { stat: await patchStats(changes) } : { diff: await readFile(changes.patch, "utf8") };
  return { key, id, ...changes, ...content };
}

function statLine({ path, added, removed, isEmptied, movedTo }: FileStat): string {
  const line = `${`+${added}`.padStart(6)} ${`-${removed}`.padStart(6)}  ${path}`;
  if (movedTo) return `${line} (moved to ${movedTo})`;
  return isEmptied ? `${line} (deleted or emptied)` : line;
}
