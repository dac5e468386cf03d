import type { ResultLine } from "../batch/input/read-results.ts";
import { invalid } from "../input/issues.ts";
import type { Shell } from "./shell.ts";

export type NamedRun = Pick<ResultLine, "key" | "id" | "changes">;

/** The runs that a command names, each once: by their IDs, or as a batch's results. */
export async function namedRuns(shell: Shell, prefixes: string[], from: string | undefined): Promise<NamedRun[]> {
  if ((from === undefined) === (prefixes.length === 0))
    throw invalid("Give either runs' IDs, or --from and a batch's results");
  const runs = await shell.runs();
  const named: NamedRun[] =
    from === undefined ? [] : await (await import("../batch/input/read-results.ts")).readResults(from);
  for (const prefix of prefixes) named.push({ id: (await runs.inspect(await shell.completeId(prefix))).id });
  return [...new Map(named.map((run) => [run.id ?? run, run])).values()];
}
