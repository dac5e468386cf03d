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
}

const ADDED_CODE = /^\+(?![ \t\r]*(\/\/|#|\/?\*|--|$))/m;

/** A patch that is missing, as on another machine, counts no lines. */
export async function patchStats({ patch, files }: Pick<Changes, "patch" | "files">): Promise<FileStat[]> {
  const sections = (await readFile(patch, "latin1").catch(ignore))?.split(/^diff --git /m).slice(1) ?? [];
  // The sections are in the order of `files`. A file that changes its type has two, with the same first line.
  const byFile = [...Map.groupBy(sections, (section) => section.slice(0, section.indexOf("\n"))).values()];
  return files.map((path, at) => {
    const hunks = (byFile[at] ?? []).map((section) => /^@@ .*/ms.exec(section)?.[0] ?? "").join("");
    const [added = 0, removed = 0] = [/^\+/gm, /^-/gm].map((line) => hunks.match(line)?.length);
    return { path, added, removed, isEmptied: removed > 0 && !/^ /m.test(hunks) && !ADDED_CODE.test(hunks) };
  });
}

export function linesChanged(files: FileStat[]): number {
  return files.reduce((sum, { added, removed }) => sum + added + removed, 0);
}
