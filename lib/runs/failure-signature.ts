import { createHash } from "node:crypto";
import type { CommandResult } from "../../protocol/messages.ts";
import { plain } from "../text/plain.ts";

/** Test runners end with a summary. Earlier lines may be cut at a different place each time. */
const LINES_COMPARED = 40;

/** Leaves out what differs between two runs of a command on the same code: paths, times, IDs and the order of lines. */
export function signatureOf({ trouble, output }: CommandResult): string {
  const lines = plain(output)
    .split("\n")
    .map((line) =>
      line
        .replace(/[^\s"'(]*[\\/](subagent-|pool-|tmp)[^\\/\s]*/g, "")
        .replace(/[\w.]*\d[\w.]*/g, "0")
        .replace(/([^\w])\1+/g, "$1")
        .trim(),
    )
    .filter(Boolean);
  return createHash("sha256")
    .update(JSON.stringify([trouble, lines.slice(-LINES_COMPARED).sort()]))
    .digest("hex");
}
