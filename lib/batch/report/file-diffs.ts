// Splits a patch into its files, and cuts each separately, so that a large one hides no other.
import { createReadStream } from "node:fs";
import type { Patch } from "../../git/patch.ts";
import type { FileDiff } from "./types.ts";

/** In characters. Once a run has used its room, each further file still gets the smaller limit. */
const LIMITS = { run: 500_000, file: 50_000, furtherFile: 2000 };
/** These would hide or reorder the text around them. */
const INVISIBLE = /(?![\t\n])[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;
const GIT_HEADER = /^(index |--- |\+\+\+ )/;

/** Lists every file, whatever is left of `room`. */
export async function fileDiffsOf({ patch, files }: Patch, room: number): Promise<FileDiff[]> {
  const diffs = files.map((path): FileDiff => ({ path: visible(path), text: "", cutLines: 0 }));
  let used = 0;
  let header = "";
  let at = -1;
  let limit = 0;
  let part: "header" | "hunks" | "binary" = "header";
  for await (const line of linesOf(patch)) {
    if (line.startsWith("diff --git ")) {
      // The sections are in the order of `files`. A file that changes its type has two, with the same first line.
      if (line !== header) at++;
      header = line;
      part = "header";
      limit = Math.min(room - used, used < LIMITS.run ? LIMITS.file : LIMITS.furtherFile);
      continue;
    }
    if (line.startsWith("@@ ")) part = "hunks";
    const diff = diffs[at];
    if (!diff || part === "binary" || (part === "header" && GIT_HEADER.test(line))) continue;
    if (line === "GIT binary patch") part = "binary";
    const whole = part === "binary" ? "A binary file, whose content is not shown.\n" : `${visible(line)}\n`;
    const shown = whole.slice(0, Math.max(0, limit - diff.text.length)).toWellFormed();
    diff.text += shown;
    used += shown.length;
    if (shown.length < whole.length) diff.cutLines++;
  }
  return diffs;
}

/** Only a line feed ends a line. A line that is longer than any limit loses its end. */
async function* linesOf(path: string): AsyncGenerator<string> {
  let unfinished = "";
  for await (const piece of createReadStream(path, "utf8")) {
    const lines = (unfinished + piece).split("\n");
    unfinished = (lines.pop() as string).slice(0, LIMITS.file);
    yield* lines;
  }
}

function visible(text: string): string {
  return text.replace(INVISIBLE, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `<U+${code.toString(16).toUpperCase().padStart(4, "0")}>`;
  });
}
