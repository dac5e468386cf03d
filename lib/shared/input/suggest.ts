import { distance } from "fastest-levenshtein";
import { clip } from "../text/wording.ts";

const MOST_SHOWN = 8;
const MOST_COMPARED = 100;

/** The choices that are most like what was typed, as a list to show. */
export function nearest(typed: string, choices: Iterable<string>): string {
  const target = typed.slice(0, MOST_COMPARED).toLowerCase();
  // A model is often typed without its provider.
  const gap = (choice: string): number =>
    Math.min(distance(target, choice), distance(target, choice.slice(choice.indexOf("/") + 1)));
  const ranked = [...new Set(choices)]
    .map((choice) => ({ choice, gap: gap(choice.toLowerCase()) }))
    .sort((a, b) => a.gap - b.gap);
  return (
    ranked
      .slice(0, MOST_SHOWN)
      .map(({ choice }) => choice)
      .join(", ") || "none"
  );
}

/** The choice that was probably meant, if the text differs from one by only a typo or two. */
export function likelyTypoOf(typed: string, choices: string[]): string | undefined {
  return choices.find(
    (choice) =>
      distance(typed.slice(0, MOST_COMPARED).toLowerCase(), choice.toLowerCase()) <= Math.ceil(choice.length / 6),
  );
}

/** Names that a person typed, as a list to show. */
export function quoted(names: Iterable<string>): string {
  return [...new Set(names)].map((name) => `"${clip(name, MOST_COMPARED)}"`).join(", ");
}
