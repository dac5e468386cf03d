// Finds the stored batch that an invocation resumes. A pipe has no path, so its batch is named after its template. To
// find that batch under a new template, the store keeps aliases.

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import type { BatchCommand } from "../../domain/batch.ts";
import type { RunStore } from "../../store/run-store.ts";
import type { StoredBatch } from "../../store/stored-batch.ts";
import { earlierResults } from "../input/earlier-results.ts";
import { type BatchSettings, digest } from "../task.ts";

export interface FoundBatch {
  stored: StoredBatch;
  /** True if it was stored under another template, and so may be a different job. */
  isGuess: boolean;
  /** The IDs that are to lead to it once the invocation begins. */
  aliases: string[];
}

export async function findBatch(
  store: RunStore,
  cwd: string,
  { name, retryFailed, only, fresh }: BatchSettings,
  invocation: BatchCommand | undefined,
): Promise<FoundBatch> {
  const named = await store.openBatch(digest([cwd, name ?? randomUUID()]));
  if (!invocation?.pipe) return { stored: named, isGuess: false, aliases: [] };

  const anyTemplate = await store.openBatch(digest([cwd, invocation.pipe]));
  const aliases = [named.id, anyTemplate.id];
  if (named.aliasOf) return { stored: await store.openBatch(named.aliasOf), isGuess: false, aliases };
  // Unless it would overwrite earlier results, another template over the same rows is usually another job.
  const hasResults = !!invocation.out && existsSync(invocation.out);
  const mayGuess = !named.read() && !fresh && (hasResults || retryFailed || only);
  if (mayGuess) {
    const guess = anyTemplate.aliasOf ?? (await pipedWriterOf(invocation.out, named, store));
    if (guess) return { stored: await store.openBatch(guess), isGuess: true, aliases };
  }
  return { stored: named, isGuess: false, aliases };
}

/** The batch that read a pipe and wrote this file. Those from 0.2.0 have no alias. */
async function pipedWriterOf(
  out: string | undefined,
  runs: Pick<StoredBatch, "run">,
  store: RunStore,
): Promise<string | undefined> {
  for await (const { id } of earlierResults(out)) {
    const batch = runs.run(id)?.batch;
    if (!batch) continue;
    const invocation = (await store.openBatch(batch)).read()?.invocation;
    return invocation?.out === out && invocation?.command.includes("with the same standard input") ? batch : undefined;
  }
  return undefined;
}
