// Which files several tasks change in ways that `apply` is unlikely to merge. It judges by line numbers, since a report
// cannot afford a merge for each pair of tasks.
import { crc32 } from "node:zlib";
import { type Patch, patchStats } from "../../git/patch.ts";
import type { ChangedFile, Edit, Report, TaskFacts } from "./types.ts";

/** A new or binary file merges with no other version of it. */
const WHOLE_FILE = { from: 0, to: Number.MAX_SAFE_INTEGER, isJoinable: false };

type TaskEdit = Edit & { task: TaskFacts };

/** With a verify command, `apply` joins what several runs have added at one place. */
export async function changedFilesOf(patch: Patch, isVerified: boolean): Promise<ChangedFile[]> {
  const byPath = new Map<string, Edit[]>(patch.files.map((path) => [path, []]));
  const stats = await patchStats(patch, ({ path, kind, text, oldLine }) => {
    const edits = byPath.get(path);
    if (!edits || kind === "kept") return;
    if (edits.at(-1)?.to !== oldLine)
      edits.push({ from: oldLine, to: oldLine, isJoinable: isVerified && oldLine > 0, checksum: 0 });
    const edit = edits.at(-1) as Edit;
    edit.checksum = crc32(`${text}\n`, edit.checksum);
    if (kind === "added") return;
    edit.to++;
    edit.isJoinable = false;
  });
  return stats.map((stat) => {
    const edits = byPath.get(stat.path) ?? [];
    return { ...stat, edits: edits.length > 0 ? edits : [{ ...WHOLE_FILE, checksum: crc32(patch.patch) }] };
  });
}

export function sharedFilesOf(tasks: TaskFacts[]): Report["sharedFiles"] {
  const edits = tasks.flatMap((task) =>
    task.files.flatMap(({ path, edits = [] }) => edits.map((edit) => ({ ...edit, path, task }))),
  );
  return [...Map.groupBy(edits, ({ path }) => path)]
    .map(([file, own]) => ({ file, keys: clashingTasks(own).map(({ key }) => key) }))
    .filter(({ keys }) => keys.length > 1)
    .sort((a, b) => b.keys.length - a.keys.length);
}

function clashingTasks(edits: TaskEdit[]): TaskFacts[] {
  // Git takes edits that touch each other for one conflict.
  const places: TaskEdit[][] = [];
  let end = -1;
  for (const edit of edits.toSorted((a, b) => a.from - b.from)) {
    if (edit.from > end) places.push([]);
    places.at(-1)?.push(edit);
    end = Math.max(end, edit.to);
  }
  const clashing = new Set(places.filter(isClash).flatMap((place) => place.map(({ task }) => task)));
  return [...new Set(edits.map(({ task }) => task))].filter((task) => clashing.has(task));
}

/** Whether these edits at one place will conflict. */
function isClash(edits: TaskEdit[]): boolean {
  const hasSeveralTasks = new Set(edits.map(({ task }) => task)).size > 1;
  const areIdentical = new Set(edits.map(({ checksum }) => checksum)).size === 1;
  const canBeJoined = edits.every(({ isJoinable }) => isJoinable);
  const isStillToMerge = edits.some(({ task }) => task.changes === "unapplied");
  return hasSeveralTasks && isStillToMerge && !areIdentical && !canBeJoined;
}
