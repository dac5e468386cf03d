// A batch's verify command reads its row's values from environment variables, so its text is the same for every task.

import type { VerifyVariables } from "./options.ts";

const REFERENCE = /(['"]*)\$\{(PI_SUBAGENT_ROW_\w+)\}(['"]*)/g;
/** The quotes that a template puts around a reference outside any quotes, and inside single quotes. */
const ADDED_QUOTES = [
  { before: `'"`, after: `"'` },
  { before: `"`, after: `"` },
];

/** The command with its row's values filled in, for a person or a model to read. Never execute it. */
export function shownCommand(command: string, variables: VerifyVariables = {}): string {
  return command.replace(REFERENCE, (reference, before: string, name: string, after: string) => {
    const value = variables[name];
    if (value === undefined) return reference;
    if (!/^[\w@%+=:,./-]+$/.test(value)) return reference;
    const added = ADDED_QUOTES.find((quotes) => before.endsWith(quotes.before) && after.startsWith(quotes.after));
    const size = added?.before.length ?? 0;
    return before.slice(0, before.length - size) + value + after.slice(size);
  });
}
