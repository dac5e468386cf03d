// What a failed command or tool printed: the part of it to quote, and the form in which to compare it.

import { plain } from "./plain.ts";

const OUTPUT_SHOWN = 2000;
// The lookbehinds start a match only at the start of a word, so that a very long word takes linear time.
const TEMPORARY_DIRECTORY = /(?<![^\s"'(])[^\s"'(]*[\\/](subagent-|pool-|tmp)[^\\/\s]*/g;
const WORD_WITH_DIGIT = /(?<![\w.])[\w.]*\d[\w.]*/g;
/** Padding, rules and progress dots, whose length depends on the numbers beside them. */
const REPEATED_SYMBOL = /([^\w])\1+/g;

/** The end of the output, which usually says why it failed, made safe to quote in a message. */
export function outputTail(output: string): string {
  return plain(output).trim().slice(-OUTPUT_SHOWN).toWellFormed();
}

/** The text without what differs when the same failure happens again: temporary directories, times, IDs and padding. */
export function normalizeFailure(text: string): string {
  return text.replace(TEMPORARY_DIRECTORY, "").replace(WORD_WITH_DIGIT, "0").replace(REPEATED_SYMBOL, "$1").trim();
}
