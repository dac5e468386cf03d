// Resolves the few kinds of conflict that need no judgement.
import { type Entry, headOf, isListEntry, namesOf, splitEntries } from "./list-items.ts";
import { type Format, indentOf, isAnnotation, isBlank, isHeading } from "./syntax.ts";

/** The lines of one conflict, and those around it. */
export interface Hunk extends Record<"above" | "ours" | "base" | "theirs" | "below", string[]> {
  format: Format;
}

/** Returns the text to put in place of a conflict, or undefined if it cannot tell. */
export type HunkResolver = (hunk: Hunk) => string | undefined;

/** Further than entries begin alike in practice. It bounds the work on a file of equal lines. */
const MAX_SLIDE = 20;

/** We have their lines at this place already, among others. */
export const keepOursIfItHasTheirs: HunkResolver = (hunk) => {
  const { ours, base, theirs } = hunk;
  // If they replaced lines, we must have replaced those too.
  const ourLines = new Set(ours);
  const theirLines = new Set(theirs);
  const isOnlyOurs = (line: string): boolean => ourLines.has(line) && !theirLines.has(line);
  if (theirs.length < base.length || base.some(isOnlyOurs)) return undefined;
  return placesOf(hunk).some(hasTheirs) ? ours.join("") : undefined;
};

/** Both sides added entries to one list. Ours come first, and an entry that both added is kept once. */
export const keepBothAdditions: HunkResolver = (hunk) => {
  if (hunk.base.length > 0) return undefined;
  for (const place of placesOf(hunk)) {
    const added = entriesToAdd(withoutSharedHeading(place));
    if (added === undefined) continue;
    const slid = hunk.above.slice(place.above.length).join("");
    const joined = place.ours.join("") + added + slid;
    if (joined.startsWith(slid)) return joined.slice(slid.length);
  }
  return undefined;
};

/** They only remove some lines, which we have unchanged or not at all, although we have changed others beside them. */
export const removeSameLines: HunkResolver = (hunk) => {
  const { ours, base, theirs, format } = hunk;
  const removed = removedLines(base, theirs);
  if (!removed) return undefined;
  // Any other line of ours could be one of the removed ones, edited.
  if (removedLines(theirs, ours)) return ours.join("");

  const whole = without(ours, removed, hunk);
  if (whole) return whole.join("");
  // We may have put other entries between theirs.
  const entries = splitEntries(removed, format)?.map(({ text }) => text.trim());
  const ourEntries = splitEntries(ours, format);
  if (!entries || !ourEntries) return undefined;
  const isThereOnce = (entry: string): boolean => ourEntries.filter(({ text }) => text.trim() === entry).length === 1;
  if (!entries.every(isThereOnce)) return undefined;
  return textOf(ourEntries.filter(({ text }) => !entries.includes(text.trim())));
};

/**
 * The hunk, and the same additions at each higher place. If an entry begins like the one below it, a diff shows it
 * without those first lines and with the next entry's at its end.
 */
function placesOf(hunk: Hunk): Hunk[] {
  const places = [hunk];
  for (let place = hunk; place.base.length === 0 && places.length <= MAX_SLIDE; ) {
    const { above, ours, theirs, below } = place;
    const line = above.at(-1);
    if (line === undefined || ours.at(-1) !== line || theirs.at(-1) !== line) break;
    place = {
      ...place,
      above: above.slice(0, -1),
      ours: [line, ...ours.slice(0, -1)],
      theirs: [line, ...theirs.slice(0, -1)],
      below: [line, ...below],
    };
    places.push(place);
  }
  return places;
}

/** Both sides began the same section, so their entries belong under one heading. */
function withoutSharedHeading(hunk: Hunk): Hunk {
  const { above, ours, theirs, format } = hunk;
  const isOpening = (line: string): boolean => isBlank(line) || (isHeading(line, format) && !line.startsWith("[["));
  const count = theirs.findIndex((line, at) => line !== ours[at] || !isOpening(line));
  const shared = theirs.slice(0, Math.max(count, 0));
  if (shared.every(isBlank)) return hunk;
  return { ...hunk, above: [...above, ...shared], ours: ours.slice(count), theirs: theirs.slice(count) };
}

/** Their lines must have the same role among ours: a `}` or a decorator of another entry does not count. */
function hasTheirs(hunk: Hunk): boolean {
  const { ours, theirs, format } = withoutSharedHeading(hunk);
  const first = theirs.find((line) => !isBlank(line));
  const last = theirs.findLast((line) => !isBlank(line));
  if (first === undefined || last === undefined) return false;
  const lines = theirs.slice(theirs.indexOf(first), theirs.lastIndexOf(last) + 1);
  const isWhole = splitEntries(lines, format) !== undefined;
  return positionsOf(lines, ours).some((at) => {
    const before = ours.slice(0, at);
    const after = ours.slice(at + lines.length);
    const entries = splitEntries(before, format);
    const isBeside =
      entries !== undefined &&
      indentOfFirst(before) === indentOf(first) &&
      (isHeading(first, format) || !entries.some((entry) => isHeading(headOf(entry), format)));
    const beginsAlike = before.every(isBlank) || isBeside;
    const endsAlike = after.every(isBlank) || (isWhole && indentOfFirst(after) <= indentOf(first));
    return beginsAlike && endsAlike;
  });
}

/** The text of their entries that we lack. Undefined unless it is safe to put it after ours. */
function entriesToAdd({ above, ours, theirs, below, format }: Hunk): string | undefined {
  const ourEntries = splitEntries(ours, format);
  const theirEntries = splitEntries(theirs, format);
  const indent = indentOfFirst(ours);
  if (!ourEntries || !theirEntries || indentOfFirst(theirs) !== indent) return undefined;
  if (![...ourEntries, ...theirEntries].every((entry) => isListEntry(entry, format, indent))) return undefined;

  // The lines around the place must not belong to an addition, since only one of the two can be next to them.
  const next = below.find((line) => !isBlank(line) && !isAnnotation(line, format));
  if (next !== undefined && indentOf(next) > indent) return undefined;
  const isUnderAnnotation = isAnnotation(above.at(-1) ?? "", format) && !isBlank(below[0] ?? "");
  if (isUnderAnnotation && format !== "list") return undefined;
  if (ours.some((line) => isHeading(line, format))) {
    const followers = [theirs.find((line) => !isBlank(line) && !isAnnotation(line, format)), next];
    if (!followers.every((line) => line === undefined || isHeading(line, format))) return undefined;
  }

  const ourTexts = new Set(ourEntries.map(({ text }) => text.trim()));
  // A plain line that both sides have may be a part of two longer records, so it is left to clash by its name.
  const isShared = ({ text, body }: Entry): boolean =>
    ourTexts.has(text.trim()) && (format === "code" || format === "data" || /^[-*+] /.test(body));
  const added = theirEntries.filter((entry) => !isShared(entry));
  const ourNames = new Set(ourEntries.flatMap((entry) => namesOf(entry, format)));
  return added.some((entry) => namesOf(entry, format).some((name) => ourNames.has(name))) ? undefined : textOf(added);
}

/** The one run of lines that `from` has and `to` lacks. Undefined if they differ in another way. */
function removedLines(from: string[], to: string[]): string[] | undefined {
  const difference = to.findIndex((line, at) => line !== from[at]);
  const start = difference < 0 ? to.length : difference;
  const count = from.length - to.length;
  if (count < 0 || from.toSpliced(start, count).join("") !== to.join("")) return undefined;
  return from.slice(start, start + count);
}

/** Undefined unless the run of lines is there once, and no new line beside it belongs to it. */
function without(lines: string[], run: string[], { base, format }: Hunk): string[] | undefined {
  const [at, ...others] = positionsOf(run, lines);
  if (at === undefined || others.length > 0) return undefined;
  const previous = lines[at - 1] ?? "";
  const next = lines.slice(at + run.length).find((line) => !isBlank(line)) ?? "";
  const hasNewAnnotation = format === "code" && isAnnotation(previous, format) && !base.includes(previous);
  const hasNewBody = !run.every(isBlank) && indentOf(next) > indentOfFirst(run) && !base.includes(next);
  return hasNewAnnotation || hasNewBody ? undefined : lines.toSpliced(at, run.length);
}

function positionsOf(run: string[], lines: string[]): number[] {
  return [...lines.keys()].filter((start) => run.every((line, at) => line === lines[start + at]));
}

function indentOfFirst(lines: string[]): number {
  return indentOf(lines.find((line) => !isBlank(line)) ?? "");
}

function textOf(entries: Entry[]): string {
  return entries.map(({ text }) => text).join("");
}
