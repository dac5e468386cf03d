import { constants, statSync } from "node:fs";
import { access, type FileHandle, open } from "node:fs/promises";
import { dirname } from "node:path";
import { messageOf } from "../../protocol/errors.ts";
import { invalid } from "../input/issues.ts";
import type { Manager } from "../runs/manager.ts";
import type { Parent } from "../shapes/parent.ts";
import type { FileBatch } from "./read-file.ts";
import { type CheckedBatch, runBatch } from "./sitting.ts";

interface Watcher {
  signal?: AbortSignal;
  onStart(batch: CheckedBatch): void;
  /** Takes the lines when the batch has no file. */
  print?(line: string): Promise<void>;
}

/** Each sitting writes the file anew from the store, so it ends with one whole line a task however the last one ended. */
export async function writeBatch(
  { source, settings, out, isDryRun }: FileBatch,
  manager: Manager,
  parent: Parent,
  watcher: Watcher,
): Promise<void> {
  let file: FileHandle | undefined;
  const results = runBatch(manager, parent, source, settings, {
    signal: watcher.signal,
    isDryRun,
    async onStart(batch) {
      if (out) await checkOutput(out, { mayOverwrite: batch.isResumed || !!settings.fresh });
      if (out && !isDryRun) file = await open(out, "w").catch(refuseOutput);
      watcher.onStart(batch);
    },
  });
  try {
    for await (const result of results) {
      const line = `${JSON.stringify(result)}\n`;
      await (file ? file.appendFile(line) : watcher.print?.(line));
    }
  } finally {
    await file?.close();
  }
}

async function checkOutput(out: string, { mayOverwrite }: { mayOverwrite: boolean }): Promise<void> {
  const existing = statSync(out, { throwIfNoEntry: false });
  if (existing?.size && !mayOverwrite) {
    throw invalid(
      `${out} already exists, and is not this batch's output. Name another file, or give --fresh to overwrite it`,
    );
  }
  await access(existing ? out : dirname(out), constants.W_OK).catch(refuseOutput);
}

function refuseOutput(error: unknown): never {
  throw invalid(`--out cannot be written: ${messageOf(error)}. Name a file in a folder that you can write to`, error);
}
