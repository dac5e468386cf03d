// The three-way merge of one text. Texts are Latin-1, which keeps every byte as it is.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type Git, withScratchIndex } from "../git.ts";
import { type Hunk, type HunkRule, keepOursIfItHasTheirs } from "./hunk-rules.ts";
import { isFaithful } from "./outline.ts";
import { formatOf, linesOf } from "./syntax.ts";

const SIDES = ["ours", "base", "theirs"] as const;
/** Far longer than any marker that a file could contain itself. */
const MARKER_SIZE = 97;
const MARKER = new RegExp(`(?<=^|\\n)[<|=>]{${MARKER_SIZE}}[^\\n]*\\n`);
const MARKER_LINE = /^\+(<{7,}|\|{7,}|={7}|>{7,})( .*)?\r?$/gm;
/** `git merge-file` exits with the number of conflicts, up to this. */
const MAX_CONFLICTS = 127;

interface Texts extends Record<(typeof SIDES)[number], string> {
  /** Tells the file's format. Without it, the text is taken for code. */
  path?: string;
}

export interface TextMerge {
  /** `byRule` means that the caller's rule was needed. With `conflict`, the text has conflict markers. */
  outcome: "clean" | "byRule" | "conflict";
  text: string;
}

/** The merged text, or undefined if a conflict is left. */
export async function mergeText(git: Git, texts: Texts, hunkRule?: HunkRule): Promise<string | undefined> {
  const { base, ours, theirs } = texts;
  if (ours === base || ours === theirs) return theirs;
  if (theirs === base) return ours;
  if (hasBinary(texts)) return undefined;
  const { outcome, text } = await mergeLines(git, texts, hunkRule);
  return outcome === "conflict" ? undefined : text;
}

export function hasBinary(texts: Texts): boolean {
  return SIDES.some((side) => texts[side].includes("\0"));
}

/** Merges texts that are not binary. */
export async function mergeLines(git: Git, given: Texts, hunkRule?: HunkRule): Promise<TextMerge> {
  const ended = withFinalLineBreaks(given);
  const listed = withTrailingCommas(ended.texts);
  const merge = await mergeEvenLines(git, listed.texts, hunkRule);
  if (merge.outcome !== "conflict") return { ...merge, text: ended.restore(listed.restore(merge.text)) };
  if (listed.texts === ended.texts) return merge;
  // Whoever resolves the conflict should see the commas as they were written.
  const whole = wholeHunk(ended.texts);
  const parts = await mergeWithGit(git, ended.texts, whole);
  return { outcome: "conflict", text: marked(parts.length > 1 ? parts : around(whole)) };
}

/** How many lines that look like conflict markers a change adds. */
export async function addedMarkers(git: Git, from: string, to: string): Promise<number> {
  const patch = await git.run(["diff-tree", "-r", "--patch", "--unified=0", "--no-textconv", "-G^[<|=>]{7}", from, to]);
  return patch.match(MARKER_LINE)?.length ?? 0;
}

/** Merged text, or a conflict. */
type Part = string | Hunk;

async function mergeEvenLines(git: Git, texts: Texts, hunkRule?: HunkRule): Promise<TextMerge> {
  const whole = wholeHunk(texts);
  // Additions at one position need no diff, which could also put them at two if they begin like their neighbours.
  let merge = whole.base.length === 0 ? joinParts(around(whole), hunkRule) : undefined;
  if (!merge) {
    const parts = await mergeWithGit(git, texts, whole);
    merge = joinParts(parts, hunkRule);
    if (!merge) return { outcome: "conflict", text: marked(parts) };
  }
  const { base, ours, theirs } = texts;
  const lines = { base: linesOf(base), ours: linesOf(ours), theirs: linesOf(theirs), merged: linesOf(merge.text) };
  return (await isFaithful(lines, whole.format)) ? merge : { outcome: "conflict", text: marked(around(whole)) };
}

/** Undefined if no rule merges one of the conflicts. */
function joinParts(parts: Part[], hunkRule?: HunkRule): TextMerge | undefined {
  const merge: TextMerge = { outcome: "clean", text: "" };
  for (const part of parts) {
    if (typeof part === "string") {
      merge.text += part;
      continue;
    }
    let text = keepOursIfItHasTheirs(part);
    if (text === undefined) {
      text = hunkRule?.(part);
      merge.outcome = "byRule";
    }
    if (text === undefined) return undefined;
    merge.text += text;
  }
  return merge;
}

/** One hunk from the first line in which the texts differ to the last. */
function wholeHunk(texts: Texts): Hunk {
  const ours = linesOf(texts.ours);
  const base = linesOf(texts.base);
  const theirs = linesOf(texts.theirs);
  const shortest = Math.min(ours.length, base.length, theirs.length);
  const isCommon = (at: number): boolean => ours.at(at) === base.at(at) && theirs.at(at) === base.at(at);
  let start = 0;
  while (start < shortest && isCommon(start)) start++;
  let end = 0;
  while (start + end < shortest && isCommon(-1 - end)) end++;
  const middle = (lines: string[]): string[] => lines.slice(start, lines.length - end);
  return {
    above: base.slice(0, start),
    ours: middle(ours),
    base: middle(base),
    theirs: middle(theirs),
    below: base.slice(base.length - end),
    format: formatOf(texts.path ?? "", texts.base),
  };
}

function around(hunk: Hunk): Part[] {
  return [hunk.above.join(""), hunk, hunk.below.join("")];
}

/** Git's plain text merge, which reads no attributes and runs no driver. */
async function mergeWithGit(git: Git, texts: Texts, { format }: Hunk): Promise<Part[]> {
  const output = await withScratchIndex(git, async (scratch, directory) => {
    for (const side of SIDES) await writeFile(join(directory, side), texts[side], "latin1");
    const files = SIDES.map((side) => join(directory, side));
    const merge = ["merge-file", "--stdout", "--diff3", `--marker-size=${MARKER_SIZE}`, ...files];
    return scratch.run(merge, { encoding: "latin1", allowUpTo: MAX_CONFLICTS });
  });
  const [first = "", ...pieces] = output.split(MARKER);
  const parts: Part[] = [first];
  for (let at = 0; at < pieces.length; at += 4) {
    const [ours = [], base = [], theirs = [], below = []] = pieces.slice(at, at + 4).map(linesOf);
    parts.push({ above: linesOf(pieces[at - 1] ?? first), ours, base, theirs, below, format }, below.join(""));
  }
  return parts;
}

function marked(parts: Part[]): string {
  const texts = parts.map((part) => {
    if (typeof part === "string") return part;
    const { ours, base, theirs } = part;
    const end = (ours[0] ?? theirs[0])?.endsWith("\r\n") ? "\r\n" : "\n";
    const lines = [
      `<<<<<<< ours${end}`,
      ours,
      `||||||| base${end}`,
      base,
      `=======${end}`,
      theirs,
      `>>>>>>> theirs${end}`,
    ];
    return lines.flat().join("");
  });
  return texts.join("");
}

/** Texts in which adding a last line does not change the line before it, and the way back for their merge. */
interface Evened {
  texts: Texts;
  restore(merged: string): string;
}

function withFinalLineBreaks(texts: Texts): Evened {
  const lineBreak = /\r?\n/.exec(texts.ours + texts.base + texts.theirs)?.[0] ?? "\n";
  const isOpen = (text: string): boolean => text !== "" && !text.endsWith("\n");
  const staysOpen = isOpen(texts.ours) === isOpen(texts.base) ? isOpen(texts.theirs) : isOpen(texts.ours);
  return {
    texts: mapSides(texts, (text) => (isOpen(text) ? text + lineBreak : text)),
    restore: (merged) => (staysOpen ? merged.replace(/\r?\n$/, "") : merged),
  };
}

function withTrailingCommas(texts: Texts): Evened {
  const add = (text: string): string => text.replace(/(?<=[^\s,[{])(?=\r?\n\s*[}\]])/g, ",");
  const restore = (text: string): string => text.replace(/,(?=\r?\n\s*[}\]])/g, "");
  const isPlainJson = (text: string): boolean => restore(text) === text && !/(^|\s)\/[/*]/.test(text);
  if (!texts.path?.endsWith(".json") || !SIDES.every((side) => isPlainJson(texts[side])))
    return { texts, restore: (merged) => merged };
  return { texts: mapSides(texts, add), restore };
}

function mapSides({ path, base, ours, theirs }: Texts, change: (text: string) => string): Texts {
  return { path, base: change(base), ours: change(ours), theirs: change(theirs) };
}
