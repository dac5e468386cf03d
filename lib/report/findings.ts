// What a report says needs a look, in words. The terminal and the page both show these.
import { dollars, listed, plural } from "../text/wording.ts";
import type { Key, Report } from "./types.ts";

export const FLAGGED_TITLE = "Flagged, as they may weaken the check";

export interface Finding {
  text: string;
  keys: Key[];
}

/** The most serious first. Of the files that several tasks change, only the first `mostFiles` are named. */
export function findingsOf(
  { unchanged, scratchFiles, sharedFiles, outliers: { cost, size } }: Report,
  mostFiles: number,
): Finding[] {
  const about = (keys: Key[], what: string): Finding => ({ text: `${plural(keys.length, "task")} ${what}`, keys });
  const others = sharedFiles.slice(mostFiles);
  return [
    about(
      scratchFiles.map(({ key }) => key),
      `left scratch files (${listed([...new Set(scratchFiles.flatMap(({ files }) => files))], 3)})`,
    ),
    about(unchanged, "completed without changing anything"),
    about(cost.keys, `cost far more than the typical ${dollars(cost.typical)}`),
    about(size.keys, `changed far more than the typical ${plural(size.typical, "line")}`),
    ...sharedFiles.slice(0, mostFiles).map(({ file, keys }) => about(keys, `changed ${file}`)),
    about([...new Set(others.flatMap(({ keys }) => keys))], `share ${plural(others.length, "other file")}`),
  ].filter(({ keys }) => keys.length > 0);
}
