// Git merges lines without regard to what they belong to. This finds merges that it calls clean and that are wrong.
import { setImmediate } from "node:timers/promises";
import { type Format, indentOf, isAnnotation, isBlank, isDecorator, isHeading, keyOf } from "./syntax.ts";

/** Numbers each distinct pair of a line and its owner, so that the versions of a file can be compared. */
type Ids = Map<string, number>;

/** A line, and what it belongs to: the line below for a comment or decorator, and otherwise the block or section above. */
interface OwnedLine {
  id: number;
  line: string;
  owner: number;
}

const TOP_LEVEL = -1;
/** A large file is read in pieces, so that Pi stays responsive. */
const LINES_AT_ONCE = 2000;

class Outline {
  readonly lines: OwnedLine[] = [];
  readonly #ids: Ids;
  readonly #byLine = new Map<string, number>();
  readonly #byId = new Map<number, number>();

  private constructor(ids: Ids) {
    this.#ids = ids;
  }

  static async of(lines: string[], format: Format, ids: Ids): Promise<Outline> {
    const outline = new Outline(ids);
    const blocks: { id: number; indent: number }[] = [];
    const annotations: string[] = [];
    let openDecorator: string | undefined;
    for (const [at, line] of [...lines, ""].entries()) {
      if (at % LINES_AT_ONCE === 0) await setImmediate();
      if (isBlank(line)) {
        // A comment with a blank line below it describes no single line.
        for (const annotation of annotations.splice(0)) outline.#add(annotation, TOP_LEVEL);
      } else if (openDecorator !== undefined) {
        annotations.push(line);
        if (indentOf(line) <= indentOf(openDecorator)) openDecorator = undefined;
      } else if (isAnnotation(line, format)) {
        annotations.push(line);
      } else if (format === "code" && isDecorator(line)) {
        annotations.push(line);
        openDecorator = line;
      } else {
        const indent = isHeading(line, format) ? -1 : indentOf(line);
        while ((blocks.at(-1)?.indent ?? -Infinity) >= indent) blocks.pop();
        const id = outline.#add(line, blocks.at(-1)?.id ?? TOP_LEVEL);
        blocks.push({ id, indent });
        for (const annotation of annotations.splice(0)) outline.#add(annotation, id);
      }
    }
    return outline;
  }

  /** How often the line is there under one owner. */
  count(id: number): number {
    return this.#byId.get(id) ?? 0;
  }

  /** How often the line is there under any owner. */
  countAnywhere(line: string): number {
    return this.#byLine.get(line) ?? 0;
  }

  #add(text: string, owner: number): number {
    const line = text.trim();
    const key = `${owner} ${line}`;
    const id = this.#ids.get(key) ?? this.#ids.size;
    this.#ids.set(key, id);
    this.lines.push({ id, line, owner });
    this.#byId.set(id, this.count(id) + 1);
    this.#byLine.set(line, this.countAnywhere(line) + 1);
    return id;
  }
}

type Versions<T> = Record<"base" | "ours" | "theirs" | "merged", T>;

/** Whether the merge leaves each line with what it belongs to, and makes their change exactly once. */
export async function isFaithful(versions: Versions<string[]>, format: Format): Promise<boolean> {
  const ids: Ids = new Map();
  const outlines = {
    base: await Outline.of(versions.base, format, ids),
    ours: await Outline.of(versions.ours, format, ids),
    theirs: await Outline.of(versions.theirs, format, ids),
    merged: await Outline.of(versions.merged, format, ids),
  };
  if (format === "data" && repeatsKey(outlines)) return false;
  return !partsLineFromOwner(outlines) && !repeatsAddition(outlines) && !missesMovedLines(outlines);
}

/** A line that one side added now belongs to something else, although its owner is still there. */
function partsLineFromOwner({ base, ours, theirs, merged }: Versions<Outline>): boolean {
  return [ours, theirs].some((side) =>
    side.lines.some(
      ({ id, line, owner }) =>
        owner !== TOP_LEVEL &&
        base.count(id) === 0 &&
        side.countAnywhere(line) > base.countAnywhere(line) &&
        merged.count(id) === 0 &&
        merged.count(owner) >= side.count(owner),
    ),
  );
}

/** We have all of their new lines at another position, and the merge adds them again. */
function repeatsAddition({ base, ours, theirs, merged }: Versions<Outline>): boolean {
  const lacksRemoval = base.lines.some(({ id }) => theirs.count(id) === 0 && ours.count(id) > 0);
  if (lacksRemoval) return false;
  const added = theirs.lines.filter(({ id }) => base.count(id) === 0);
  // Owners that look alike, such as the elements of an array, may each get the same line.
  const isInOneOfSeveral = ({ owner }: OwnedLine): boolean =>
    base.count(owner) > 1 && merged.count(owner) === base.count(owner);
  const isRepeated = (it: OwnedLine): boolean => merged.count(it.id) > ours.count(it.id) && !isInOneOfSeveral(it);
  return added.every(({ id }) => ours.count(id) > 0) && added.some(isRepeated);
}

/** We have moved the lines that they remove, so the merge keeps them. */
function missesMovedLines({ base, ours, theirs, merged }: Versions<Outline>): boolean {
  const removed = base.lines.filter(({ id, line }) => theirs.count(id) === 0 && theirs.countAnywhere(line) === 0);
  const isMoved = ({ line }: OwnedLine): boolean =>
    merged.countAnywhere(line) >= base.countAnywhere(line) && ours.countAnywhere(line) === base.countAnywhere(line);
  return removed.length > 0 && removed.every(isMoved);
}

/** Each side set one key of one table, at different positions. */
function repeatsKey({ base, ours, theirs, merged }: Versions<Outline>): boolean {
  const isKeptOnce = (id: number): boolean =>
    ours.count(id) === merged.count(id) && theirs.count(id) === merged.count(id);
  const newKeysIn = (side: Outline): string[] =>
    side.lines
      .filter(({ id, owner }) => base.count(id) === 0 && !isKeptOnce(id) && merged.count(owner) <= 1)
      .filter(({ line }) => keyOf(line) !== undefined)
      .map(({ line, owner }) => `${owner} ${keyOf(line)}`);
  const ourKeys = new Set(newKeysIn(ours));
  return newKeysIn(theirs).some((key) => ourKeys.has(key));
}
