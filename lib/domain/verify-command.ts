// A batch's verify command reads its row's values from environment variables, so its text is the same for every task.

import { messageOf } from "../shared/errors.ts";
import type { VerifyVariables } from "./options.ts";

/** A template puts each reference inside double quotes. One with a question mark is in the script of an `sh -c '…'`. */
const REFERENCE = /('?"|)\$\{(PI_SUBAGENT_ROW_\w+)(\??)\}("'?|)/g;
const NEEDS_NO_QUOTES = /^[\w@%+=:,./-]+$/;

/** The command with its row's values filled in, for a person or a model to read. Never execute it. */
export function shownCommand(command: string, variables: VerifyVariables = {}): string {
  return command.replace(REFERENCE, (reference, before: string, name: string, isNested: string, after: string) => {
    const value = variables[name];
    if (value === undefined) return reference;
    if (!NEEDS_NO_QUOTES.test(value)) {
      const escaped = value.replace(/["$`\\]/g, "\\$&");
      return before + (isNested ? escaped.replaceAll("'", "'\\''") : escaped) + after;
    }
    if (!before || !after) return before + value + after;
    const wasInSingleQuotes = before === `'"` && after === `"'` && !isNested;
    return wasInSingleQuotes ? value : before.slice(0, -1) + value + after.slice(1);
  });
}

/** For a run whose worktree could not be put back as it was before the verify command. */
export function verifyWritesWarning(error: unknown): string {
  return `Files that the verify command wrote may be among the changes: ${messageOf(error)}.`;
}
