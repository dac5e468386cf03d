import { invalid } from "../../shared/input/issues.ts";
import type { RunStore } from "../../store/run-store.ts";

/** Rejects if the input is the partial output of an unfinished batch, identified by its runs or else its path. */
export async function checkEarlierStage(store: RunStore, runIds: string[], input: string | undefined): Promise<void> {
  const unfinished = await store.findUnfinishedBatch(runIds, input);
  if (!unfinished) return;
  const remedy = unfinished.invocation
    ? `To finish it, run ${unfinished.invocation.command}`
    : "Run it again to finish it";
  throw invalid(
    `The input has only some of the results of a batch that has not finished. ${remedy}\nTo go on with the results so far, add --partial`,
  );
}

/** A command without `--fresh`, `--sample`, `--only` and the credentials in a Redis URL. */
export function repeatable(words: string[]): string[] {
  const isKey = (at: number): boolean => words.slice(0, at + 1).findLast((word) => word.startsWith("-")) === "--only";
  return words
    .filter((word, at) => !/^--(fresh$|sample\b|only=)/.test(word) && words[at - 1] !== "--sample" && !isKey(at))
    .map((word) => word.replace(/(rediss?:\/\/)\S*@/, "$1"));
}
