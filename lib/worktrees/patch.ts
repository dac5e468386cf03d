// Reads the patches that `Git.writePatch` writes. A report has thousands, so it cannot start git for each.
import { readFile } from "node:fs/promises";
import type { Changes } from "../domain/checkout.ts";
import { ignore } from "../shared/errors.ts";

export interface FileStat {
  path: string;
  added: number;
  removed: number;
  /** Whether all that the file had is gone, with nothing but comments in its place. */
  isEmptied: boolean;
  /** For such a file, the other file to which most of its lines were added, as by a rename. */
  movedTo?: string;
}

const LINES_COMPARED = 40;
const ADDED_CODE = /^\+(?![ \t\r]*(\/\/|#|\/?\*|--|$))/m;

/** A patch that is missing, as on another machine, counts no lines. */
export async function patchStats({ patch, files }: Pick<Changes, "patch" | "files">): Promise<FileStat[]> {
  const sections = (await readFile(patch, "latin1").catch(ignore))?.split(/^diff --git /m).slice(1) ?? [];
  // The sections are in the order of `files`. A file that changes its type has two, with the same first line.
  const byFile = [...Map.groupBy(sections, (section) => section.slice(0, section.indexOf("\n"))).values()];
  const edits = files.map((path, at) => {
    const hunks = (byFile[at] ?? []).map((section) => /^@@ .*/ms.exec(section)?.[0] ?? "").join("");
    const [added = [], removed = []] = [/(?<=^\+).*/gm, /(?<=^-).*/gm].map((line): string[] => hunks.match(line) ?? []);
    return { path, added, removed, isEmptied: removed.length > 0 && !/^ /m.test(hunks) && !ADDED_CODE.test(hunks) };
  });
  const receivers = edits.some(({ isEmptied }) => isEmptied)
    ? edits.filter(({ added }) => added.length > 0).map(({ path, added }) => ({ path, lines: new Set(added) }))
    : [];
  return edits.map(({ path, added, removed, isEmptied }) => {
    const probes = isEmptied ? removed.filter((line) => /\w/.test(line)).slice(0, LINES_COMPARED) : [];
    const hasMost = ({ lines }: { lines: Set<string> }): boolean =>
      probes.filter((line) => lines.has(line)).length > probes.length / 2;
    const movedTo = isEmptied ? receivers.find(hasMost)?.path : undefined;
    return { path, added: added.length, removed: removed.length, isEmptied, ...(movedTo && { movedTo }) };
  });
}

export function linesChanged(files: FileStat[]): number {
  return files.reduce((sum, { added, removed }) => sum + added + removed, 0);
}
