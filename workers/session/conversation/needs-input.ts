// How a subagent says that it cannot go on.

import { endings } from "../../../lib/shared/endings.ts";
import type { Ending } from "../../../protocol/outcome.ts";

export const NEEDS_INPUT_INSTRUCTION =
  'If you need an answer first, or cannot finish the task properly, do not guess or weaken a check: stop, and reply with a first line of "NEEDS_INPUT: <question or reason>".';

/**
 * The marker at the start of a text, in any Markdown: a heading, bold, backticks or a code fence. A colon, a dash or the
 * end of the line must follow it, so that an answer such as "NEEDS_INPUT is an error code" stays an answer.
 */
const MARKER =
  /^\s*(?<fence>```\w*\n)?[\s#>]*(?<opening>[*_`"]*)NEEDS\\?_INPUT(?<closing>[*_`"]*)[ \t]*(?:[:：–—]|-\s|\r?\n|$)/;

/** The run's ending if this answer begins with the marker. */
export function needsInput(answer: string): Ending | undefined {
  const match = MARKER.exec(answer);
  if (!match) return undefined;
  const { fence, opening, closing } = match.groups ?? {};
  let question = answer.slice(match[0].length).trim();
  if (opening && !closing) question = withoutClosing(question, [...opening].reverse().join(""));
  if (fence) question = question.replace(/\n```(?=\n|$)/, "");
  return endings.needsInput(question.trim());
}

/** Removes the Markdown that closes either right after the colon or at the end of the first line. */
function withoutClosing(question: string, closing: string): string {
  if (question.startsWith(closing)) return question.slice(closing.length);
  return question.replace(/.*/, (line) => (line.endsWith(closing) ? line.slice(0, -closing.length) : line));
}
