import * as v from "valibot";
import { oneLine } from "../../shared/text/plain.ts";
import { clip, listed } from "../../shared/text/wording.ts";

/** A way in which a run's changes may weaken the check. `reason` is a phrase that follows the file's name. */
export const Flag = v.object({ file: v.string(), reason: v.string() });
export type Flag = v.InferOutput<typeof Flag>;

export function flagText({ file, reason }: Flag): string {
  return oneLine(`${clip(file)} ${reason}`);
}

/** The first few flags, on one line. */
export function flagsText(flags: Flag[]): string {
  return listed(flags.map(flagText));
}

export function flagsSentence(flags: Flag[]): string {
  return `Its changes are flagged, as they may weaken the check: ${flagsText(flags)}.`;
}
