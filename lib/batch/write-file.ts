import { statSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { messageOf } from "../../protocol/errors.ts";
import { invalid } from "../input/issues.ts";
import type { Parent } from "../launch/parent.ts";
import type { Manager } from "../runs/manager.ts";
import { checkTasks } from "./check.ts";
import type { FileBatch } from "./read-file.ts";
import { type BatchProgress, runBatch } from "./run.ts";
import { announcement } from "./wording.ts";

interface Watcher {
  signal?: AbortSignal;
  onStart(progress: () => BatchProgress): void;
  /** Takes the lines when the batch has no file. */
  print?(line: string): Promise<void>;
}

/** Each sitting writes the file anew from the store, so it ends with one whole line a task however the last one ended. */
export async function writeBatch(
  { source, settings, out }: FileBatch,
  manager: Manager,
  parent: Parent,
  watcher: Watcher,
): Promise<void> {
  let file: FileHandle | undefined;
  const results = runBatch(manager, parent, source, settings, {
    signal: watcher.signal,
    async onStart(progress, { isResumed }) {
      if (out && !isResumed && !settings.fresh && statSync(out, { throwIfNoEntry: false })?.size) {
        throw invalid(
          `${out} already exists, and is not this batch's output. Name another file, or give --fresh to overwrite it`,
        );
      }
      if (out)
        file = await open(out, "w").catch((error) =>
          Promise.reject(invalid(`--out cannot be written: ${messageOf(error)}`)),
        );
      watcher.onStart(progress);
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

/** Checks the tasks, and says what would be run. */
export async function dryRun({ source, settings }: FileBatch, manager: Manager, parent: Parent): Promise<string> {
  let total = 0;
  for await (const _task of checkTasks(source, parent, manager.pi)) total++;
  return `The input is valid. ${announcement({ total, resumed: 0 }, settings)}`;
}
