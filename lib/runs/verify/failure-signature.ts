import { createHash } from "node:crypto";
import type { CommandResult } from "../../../protocol/messages.ts";
import { normalizeFailure } from "../../shared/text/output.ts";
import { plain } from "../../shared/text/plain.ts";

/** Only the last lines are compared: test runners end with a summary, and output is truncated at varying places. */
const LINES_COMPARED = 40;

/** Hashes a command's result, ignoring what varies between runs on the same code: paths, times, IDs and line order. */
export function signatureOf({ trouble, output }: CommandResult): string {
  const lines = plain(output).split("\n").map(normalizeFailure).filter(Boolean);
  return createHash("sha256")
    .update(JSON.stringify([trouble, lines.slice(-LINES_COMPARED).sort()]))
    .digest("hex");
}
