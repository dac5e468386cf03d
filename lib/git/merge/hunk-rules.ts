// Rules for the few kinds of conflict that need no judgement. "Ours" is the text that is merged into, and "theirs" the change.
import { headOf, type Item, isListItem, namesOf, splitItems } from "./list-items.ts";
import { type Format, indentOf, isAnnotation, isBlank, isHeading } from "./syntax.ts";

/** The lines of one conflict, and those around it. */
export interface Hunk extends Record<"above" | "ours" | "base" | "theirs" | "below", string[]> {
  format: Format;
}

/** Returns the text that replaces a conflict, or undefined if it cannot tell. */
export type HunkRule = (hunk: Hunk) => string | undefined;

/** Further than items begin alike in practice. It bounds the work on a file of equal lines. */
const MAX_SLIDE = 20;

/** We have their lines at this position already, among others. */
export const keepOursIfItHasTheirs: HunkRule = (hunk) => {
  const { ours, base, theirs } = hunk;
  // If they replaced lines, we must have replaced those too.
  const ourLines = new Set(ours);
  const theirLines = new Set(theirs);
  const isOnlyOurs = (line: string): boolean => ourLines.has(line) && !theirLines.has(line);
  if (theirs.length < base.length || base.some(isOnlyOurs)) return undefined;
  return slidesOf(hunk).some(hasTheirs) ? ours.join("") : undefined;
};

/** Both sides added items to one list. Ours come first, and an item that both added is kept once. */
export const keepBothAdditions: HunkRule = (hunk) => {
  if (hunk.base.length > 0) return undefined;
  for (const slide of slidesOf(hunk)) {
    const added = itemsToAdd(withoutSharedHeading(slide));
    if (added === undefined) continue;
    const slidOver = hunk.above.slice(slide.above.length).join("");
    const joined = slide.ours.join("") + added + slidOver;
    if (joined.startsWith(slidOver)) return joined.slice(slidOver.length);
  }
  return undefined;
};

/** They only remove some lines, which we have unchanged or not at all, although we have changed others beside them. */
export const removeSameLines: HunkRule = (hunk) => {
  const { ours, base, theirs, format } = hunk;
  const removed = removedLines(base, theirs);
  if (!removed) return undefined;
  // Any other line of ours could be one of the removed ones, edited.
  if (removedLines(theirs, ours)) return ours.join("");

  const whole = without(ours, removed, hunk);
  if (whole) return whole.join("");
  // We may have put other items between theirs.
  const items = splitItems(removed, format)?.map(({ text }) => text.trim());
  const ourItems = splitItems(ours, format);
  if (!items || !ourItems) return undefined;
  const isThereOnce = (item: string): boolean => ourItems.filter(({ text }) => text.trim() === item).length === 1;
  if (!items.every(isThereOnce)) return undefined;
  return textOf(ourItems.filter(({ text }) => !items.includes(text.trim())));
};

/**
 * The hunk, and the same additions slid up by one line at a time. If an item begins like the one below it, a diff shows it
 * without those first lines and with the next item's at its end.
 */
function slidesOf(hunk: Hunk): Hunk[] {
  const slides = [hunk];
  let slide = hunk;
  while (slide.base.length === 0 && slides.length <= MAX_SLIDE) {
    const { above, ours, theirs, below } = slide;
    const line = above.at(-1);
    if (line === undefined || ours.at(-1) !== line || theirs.at(-1) !== line) break;
    slide = {
      ...slide,
      above: above.slice(0, -1),
      ours: [line, ...ours.slice(0, -1)],
      theirs: [line, ...theirs.slice(0, -1)],
      below: [line, ...below],
    };
    slides.push(slide);
  }
  return slides;
}

/** Both sides began the same section, so their items belong under one heading. */
function withoutSharedHeading(hunk: Hunk): Hunk {
  const { above, ours, theirs, format } = hunk;
  const isOpening = (line: string): boolean => isBlank(line) || (isHeading(line, format) && !line.startsWith("[["));
  const count = theirs.findIndex((line, at) => line !== ours[at] || !isOpening(line));
  const shared = theirs.slice(0, Math.max(count, 0));
  if (shared.every(isBlank)) return hunk;
  return { ...hunk, above: [...above, ...shared], ours: ours.slice(count), theirs: theirs.slice(count) };
}

/** Their lines must have the same role among ours: a `}` or a decorator of another item does not count. */
function hasTheirs(hunk: Hunk): boolean {
  const { ours, theirs, format } = withoutSharedHeading(hunk);
  const first = theirs.find((line) => !isBlank(line));
  const last = theirs.findLast((line) => !isBlank(line));
  if (first === undefined || last === undefined) return false;
  const lines = theirs.slice(theirs.indexOf(first), theirs.lastIndexOf(last) + 1);
  const isWhole = splitItems(lines, format) !== undefined;
  return positionsOf(lines, ours).some((at) => {
    const before = ours.slice(0, at);
    const after = ours.slice(at + lines.length);
    const items = splitItems(before, format);
    const isBeside =
      items !== undefined &&
      indentOfFirst(before) === indentOf(first) &&
      (isHeading(first, format) || !items.some((item) => isHeading(headOf(item), format)));
    const beginsAlike = before.every(isBlank) || isBeside;
    const endsAlike = after.every(isBlank) || (isWhole && indentOfFirst(after) <= indentOf(first));
    return beginsAlike && endsAlike;
  });
}

/** The text of their items that we lack. Undefined unless it is safe to put it after ours. */
function itemsToAdd({ above, ours, theirs, below, format }: Hunk): string | undefined {
  const ourItems = splitItems(ours, format);
  const theirItems = splitItems(theirs, format);
  const indent = indentOfFirst(ours);
  if (!ourItems || !theirItems || indentOfFirst(theirs) !== indent) return undefined;
  if (![...ourItems, ...theirItems].every((item) => isListItem(item, format, indent))) return undefined;

  // The lines around the hunk must not belong to an addition, since only one of the two can be next to them.
  const next = below.find((line) => !isBlank(line) && !isAnnotation(line, format));
  if (next !== undefined && indentOf(next) > indent) return undefined;
  const isUnderAnnotation = isAnnotation(above.at(-1) ?? "", format) && !isBlank(below[0] ?? "");
  if (isUnderAnnotation && format !== "list") return undefined;
  if (ours.some((line) => isHeading(line, format))) {
    const followers = [theirs.find((line) => !isBlank(line) && !isAnnotation(line, format)), next];
    if (!followers.every((line) => line === undefined || isHeading(line, format))) return undefined;
  }

  const ourTexts = new Set(ourItems.map(({ text }) => text.trim()));
  // A plain line that both sides have may be a part of two longer records, so it is left to clash by its name.
  const isShared = ({ text, body }: Item): boolean =>
    ourTexts.has(text.trim()) && (format === "code" || format === "data" || /^[-*+] /.test(body));
  const added = theirItems.filter((item) => !isShared(item));
  const ourNames = new Set(ourItems.flatMap((item) => namesOf(item, format)));
  return added.some((item) => namesOf(item, format).some((name) => ourNames.has(name))) ? undefined : textOf(added);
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

function textOf(items: Item[]): string {
  return items.map(({ text }) => text).join("");
}
