import type { Flag } from "../../domain/changes/flags.ts";
import type { PatchLine } from "../../git/patch.ts";
import { RULES, type Rule, TEST_CODE } from "./rules.ts";

type LineRule = Extract<Rule, { line: RegExp }>;

/** The lines of one file that match one rule. */
interface Count {
  rule: LineRule;
  file: string;
  added: number;
  removed: number;
}

const LINE_RULES = RULES.filter((rule) => rule.kind !== "changes");

/** Applies the rules that are about lines, to a patch as it is read. */
export class LineCounts {
  readonly #byFile = new Map<string, Count[]>();
  /** For each line with a marker, how many more copies of it there are now, and the files that gained one. */
  readonly #markers = new Map<string, { gain: number; counts: Set<Count> }>();

  add({ path, kind, text }: PatchLine): void {
    if (kind === "kept") return;
    for (const count of this.#countsOf(path)) {
      if (!count.rule.line.test(text)) continue;
      count[kind]++;
      if (count.rule.kind !== "adds") continue;
      const marker = this.#markers.get(text.trim()) ?? { gain: 0, counts: new Set() };
      this.#markers.set(text.trim(), marker);
      marker.gain += kind === "added" ? 1 : -1;
      if (kind === "added") marker.counts.add(count);
    }
  }

  flags(): Flag[] {
    // A marker that only moved to another file is not new, and nor is one whose line was edited.
    const marked = [...this.#markers.values()].flatMap(({ gain, counts }) => (gain > 0 ? [...counts] : []));
    const counts = [...this.#byFile.values()].flat().filter(({ rule }) => rule.kind === "removes");
    const lost = [...Map.groupBy(counts, ({ rule }) => rule).values()]
      .filter((all) => all.reduce((sum, count) => sum + gainOf(count), 0) < 0)
      .flatMap((all) => all.filter((count) => gainOf(count) < 0));
    const flagged = [...marked.filter((count) => gainOf(count) > 0), ...lost];
    return flagged.map(({ file, rule }) => ({ file, reason: rule.reason }));
  }

  /** Whether a test file has added or reworded lines that are tests or assertions. */
  hasNewTests(file: string): boolean {
    return TEST_CODE.test(file) && this.#countsOf(file).some(({ rule, added }) => rule.kind === "removes" && added > 0);
  }

  hasLostTests(file: string): boolean {
    return this.#countsOf(file).some(({ rule, removed }) => rule.kind === "removes" && removed > 0);
  }

  #countsOf(file: string): Count[] {
    const counts =
      this.#byFile.get(file) ??
      LINE_RULES.filter(({ files }) => files.test(file)).map((rule) => ({ rule, file, added: 0, removed: 0 }));
    this.#byFile.set(file, counts);
    return counts;
  }
}

function gainOf({ added, removed }: Count): number {
  return added - removed;
}
