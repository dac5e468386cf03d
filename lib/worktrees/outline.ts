// Git merges lines without regard to what they belong to. This finds merges that it calls clean and that are wrong.
import { type Format, indentOf, isAnnotation, isBlank, isHeading, keyOf } from "./syntax.ts";

/** Numbers each distinct pair of a line and its owner, so that the versions of a file can be compared. */
type Ids = Map<string, number>;

/** A line, and what it belongs to: the line below for a comment or decorator, and otherwise the block or section above. */
interface Placed {
  id: number;
  line: string;
  owner: number;
}

const TOP_LEVEL = -1;

class Outline {
  readonly placed: Placed[] = [];
  readonly #byLine: Map<string, Placed[]>;
  readonly #byId: Map<number, Placed[]>;

  constructor(lines: string[], format: Format, ids: Ids) {
    const place = (line: string, owner: number): number => {
      const key = `${owner} ${line}`;
      const id = ids.get(key) ?? ids.size;
      ids.set(key, id);
      this.placed.push({ id, line, owner });
      return id;
    };
    const blocks: { id: number; indent: number }[] = [];
    const annotations: string[] = [];
    for (const line of [...lines, ""]) {
      if (isBlank(line)) {
        // A comment with a blank line below it describes no single line.
        for (const annotation of annotations.splice(0)) place(annotation, TOP_LEVEL);
      } else if (isAnnotation(line, format)) {
        annotations.push(line.trim());
      } else {
        const indent = isHeading(line, format) ? -1 : indentOf(line);
        while ((blocks.at(-1)?.indent ?? -Infinity) >= indent) blocks.pop();
        const id = place(line.trim(), blocks.at(-1)?.id ?? TOP_LEVEL);
        blocks.push({ id, indent });
        for (const annotation of annotations.splice(0)) place(annotation, id);
      }
    }
    this.#byLine = Map.groupBy(this.placed, ({ line }) => line);
    this.#byId = Map.groupBy(this.placed, ({ id }) => id);
  }

  /** How often the line is there under one owner. */
  count(id: number): number {
    return this.#byId.get(id)?.length ?? 0;
  }

  /** How often the line is there under any owner. */
  countAnywhere(line: string): number {
    return this.#byLine.get(line)?.length ?? 0;
  }
}

type Versions<T> = Record<"base" | "ours" | "theirs" | "merged", T>;

/** Whether the merge leaves each line with what it belongs to, and makes their change exactly once. */
export function isFaithful(versions: Versions<string[]>, format: Format): boolean {
  const ids: Ids = new Map();
  const outlines = {
    base: new Outline(versions.base, format, ids),
    ours: new Outline(versions.ours, format, ids),
    theirs: new Outline(versions.theirs, format, ids),
    merged: new Outline(versions.merged, format, ids),
  };
  if (format === "data" && repeatsKey(outlines)) return false;
  return !partsLineFromOwner(outlines) && !repeatsAddition(outlines) && !missesMovedLines(outlines);
}

/** A line that one side added now belongs to something else, although its owner is still there. */
function partsLineFromOwner({ base, ours, theirs, merged }: Versions<Outline>): boolean {
  return [ours, theirs].some((side) =>
    side.placed.some(
      ({ id, line, owner }) =>
        owner !== TOP_LEVEL &&
        side.countAnywhere(line) > base.countAnywhere(line) &&
        base.count(id) === 0 &&
        merged.count(id) === 0 &&
        merged.count(owner) >= side.count(owner),
    ),
  );
}

/** We have all of their new lines at another place, and the merge adds them again. */
function repeatsAddition({ base, ours, theirs, merged }: Versions<Outline>): boolean {
  const added = theirs.placed.filter(({ id }) => base.count(id) === 0);
  // Owners that look alike, such as the elements of an array, may each get the same line.
  const isInOneOfSeveral = ({ owner }: Placed): boolean =>
    base.count(owner) > 1 && merged.count(owner) === base.count(owner);
  const isRepeated = (it: Placed): boolean => merged.count(it.id) > ours.count(it.id) && !isInOneOfSeveral(it);
  return added.every(({ id }) => ours.count(id) > 0) && added.some(isRepeated);
}

/** We have moved the lines that they remove, so the merge keeps them. */
function missesMovedLines({ base, ours, theirs, merged }: Versions<Outline>): boolean {
  const removed = base.placed.filter(({ line }) => theirs.countAnywhere(line) === 0);
  const isMoved = ({ line }: Placed): boolean =>
    merged.countAnywhere(line) >= base.countAnywhere(line) && ours.countAnywhere(line) === base.countAnywhere(line);
  return removed.length > 0 && removed.every(isMoved);
}

/** Each side set one key of one table, at different places. */
function repeatsKey({ ours, theirs, merged }: Versions<Outline>): boolean {
  const keysOf = ({ placed }: Outline): Map<string, Placed[]> =>
    Map.groupBy(
      placed.filter(({ line, owner }) => keyOf(line) !== undefined && merged.count(owner) <= 1),
      ({ line, owner }) => `${owner} ${keyOf(line)}`,
    );
  const sides = [keysOf(ours), keysOf(theirs)];
  return [...keysOf(merged)].some(
    ([key, { length }]) => length > 1 && sides.every((side) => side.get(key)?.length === 1),
  );
}
