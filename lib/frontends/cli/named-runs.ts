import type { WrittenResult } from "../../batch/input/read-results.ts";
import { invalid } from "../../shared/input/issues.ts";
import type { Shell } from "./shell.ts";

export interface NamedRun extends Pick<WrittenResult, "key" | "id"> {
  /** Its line of results shows that it changed nothing. So it is no error if it has been pruned since. */
  hadNoChanges?: boolean;
}

/** The runs that a command names, each once: by their IDs, or as a batch's results. */
export async function namedRuns(shell: Shell, prefixes: string[], from: string | undefined): Promise<NamedRun[]> {
  if ((from === undefined) === (prefixes.length === 0))
    throw invalid("Give either runs' IDs, or --from and a batch's results");
  if (from !== undefined) {
    const { readResults, hadNoChanges } = await import("../../batch/input/read-results.ts");
    return (await readResults(from)).map((line) => ({ key: line.key, id: line.id, hadNoChanges: hadNoChanges(line) }));
  }
  const runs = await shell.runs();
  const ids = new Set<string>();
  for (const prefix of prefixes) ids.add((await runs.inspect(await shell.completeId(prefix))).id);
  return Array.from(ids, (id) => ({ id }));
}
