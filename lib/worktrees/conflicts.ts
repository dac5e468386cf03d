// Resolves the few kinds of conflict that need no judgement.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ignore } from "../shared/errors.ts";
import { type Difference, type Git, MODES, withScratchIndex } from "./git.ts";

/** Far longer than any marker that a file could contain itself. */
const MARKER_SIZE = 97;
const [OURS, BASE, THEIRS, END] = ["<", "\\|", "=", ">"].map((sign) => `${sign}{${MARKER_SIZE}}[^\\n]*\\n`);
const HUNK = new RegExp(`${OURS}(.*?)${BASE}(.*?)${THEIRS}(.*?)${END}`, "gs");
const MARKER_LINE = /^\+(<{7,}|\|{7,}|={7}|>{7,})( .*)?\r?$/gm;

/** Returns the lines to put in place of a conflict, or undefined if it cannot tell. */
export type HunkResolver = (sides: Record<"ours" | "base" | "theirs", string>) => string | undefined;

/** Both sides only added lines at one place. Unlike git's `union` merge, this keeps lines that both additions share. */
export const keepBothAdditions: HunkResolver = ({ ours, base, theirs }) => (base === "" ? ours + theirs : undefined);

/** They only remove some lines, which we still have unchanged, although we have changed others beside them. */
export const removeSameLines: HunkResolver = ({ ours, base, theirs }) => {
  let common = 0;
  while (common < theirs.length && base[common] === theirs[common]) common++;
  const start = base.slice(0, common).lastIndexOf("\n") + 1;
  const removed = base.slice(start, start + base.length - theirs.length);
  const without = (text: string): string | undefined => {
    const parts = `\n${text}`.split(`\n${removed}`);
    return parts.length === 2 ? parts.join("\n").slice(1) : undefined;
  };
  return removed.endsWith("\n") && without(base) === theirs ? without(ours) : undefined;
};

/** The new entries for a merge's conflicting files. Undefined unless every conflict could be resolved. */
export async function resolveConflicts(
  git: Git,
  { ours, tree, stages }: { ours: string; tree: string; stages: string[] },
  resolveHunk: HunkResolver,
): Promise<Pick<Difference, "path" | "after">[] | undefined> {
  const marked = new Map((await git.differences(ours, tree)).map(({ path, after }) => [path, after]));
  const entries: Pick<Difference, "path" | "after">[] = [];
  for (const [path, sides] of Map.groupBy(stages, (entry) => entry.slice(entry.indexOf("\t") + 1))) {
    // Git leaves our version as it is if the file is binary, or if its attributes forbid merging it.
    const mode = marked.get(path)?.mode;
    if (sides.length !== 3 || (mode !== MODES.file && mode !== MODES.executable)) return undefined;
    const object = await resolveFile(
      git,
      sides.map((entry) => entry.split(" ")[1] as string),
      resolveHunk,
    );
    if (!object) return undefined;
    entries.push({ path, after: { mode, object } });
  }
  return entries.length > 0 ? entries : undefined;
}

/** How many lines that look like conflict markers a change adds. */
export async function addedMarkers(git: Git, from: string, to: string): Promise<number> {
  const patch = await git.run(["diff-tree", "-r", "--patch", "--unified=0", "--no-textconv", "-G^[<|=>]{7}", from, to]);
  return patch.match(MARKER_LINE)?.length ?? 0;
}

/** `blobs` are the base's, ours and theirs. Latin-1 keeps every byte of them as it is. */
function resolveFile(git: Git, blobs: string[], resolveHunk: HunkResolver): Promise<string | undefined> {
  return withScratchIndex(git, async (_, directory) => {
    const [base, ours, theirs] = ["base", "ours", "theirs"].map((side) => join(directory, side)) as [
      string,
      string,
      string,
    ];
    const texts = await Promise.all(blobs.map((blob) => git.run(["cat-file", "blob", blob], { encoding: "latin1" })));
    // Otherwise, adding a line after an unfinished last one would count as changing that line.
    const lineEnd = /\r?\n/.exec(texts.join(""))?.[0] ?? "\n";
    const isOpen = texts.map((text) => /[^\n]$/.test(text));
    for (const [at, file] of [base, ours, theirs].entries())
      await writeFile(file, texts[at] + (isOpen[at] ? lineEnd : ""), "latin1");

    // The exit code is the number of conflicts.
    await git.run(["merge-file", "--diff3", `--marker-size=${MARKER_SIZE}`, ours, base, theirs]).catch(ignore);
    const resolutions: (string | undefined)[] = [];
    const merged = (await readFile(ours, "latin1")).replace(HUNK, (_hunk, ours, base, theirs) => {
      resolutions.push(resolveHunk({ ours, base, theirs }));
      return resolutions.at(-1) ?? "";
    });
    if (resolutions.length === 0 || resolutions.includes(undefined)) return undefined;
    await writeFile(ours, isOpen[1] && isOpen[2] ? merged.replace(/\r?\n$/, "") : merged, "latin1");
    return git.run(["hash-object", "-w", "--no-filters", ours]);
  });
}
