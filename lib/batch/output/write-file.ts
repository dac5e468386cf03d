import { constants, createReadStream, statSync } from "node:fs";
import { access, type FileHandle, open, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { text } from "node:stream/consumers";
import type { Parent } from "../../domain/parent.ts";
import type { Manager } from "../../runs/service/manager.ts";
import { messageOf, SubagentError } from "../../shared/errors.ts";
import { invalid } from "../../shared/input/issues.ts";
import type { RunStore } from "../../store/run-store.ts";
import { invocationOf, keepCopy } from "../input/piped-copy.ts";
import type { FileBatch } from "../input/read-file.ts";
import { type BatchControl, type CheckedBatch, runBatch } from "../run-batch.ts";
import type { BatchResult, Entry } from "../task.ts";
import { HEADER, Table } from "./table.ts";

const HEADER_BYTES = 262_144;

interface BatchSubscriber extends Pick<BatchControl, "backendFor" | "signal" | "notify"> {
  onStart(batch: CheckedBatch): void;
  onResult(result: BatchResult): void;
  /** Receives each result line when there is no output file. */
  print?(line: string): Promise<void>;
}

/** Runs a batch. Each invocation rewrites the output files from the store, which repairs any partial output. */
export async function writeBatch(
  fileBatch: FileBatch,
  manager: Manager,
  parent: Parent,
  subscriber: BatchSubscriber,
): Promise<void> {
  const { source, settings, input, piped, out, csv, isDryRun, acceptsPartial } = fileBatch;
  const invocation = invocationOf(fileBatch, manager.installation.storageDir);
  let progress: CheckedBatch["progress"] | undefined;
  let file: FileHandle | undefined;
  let table: Table | undefined;
  const results = runBatch(manager, parent, source, settings, {
    ...subscriber,
    isDryRun,
    invocation,
    async onStart(batch) {
      const { runIds } = source.entries;
      if (runIds && !acceptsPartial) await checkEarlierStage(manager.store, runIds, input);
      if (out) await checkOutput("--out", out, () => settings.fresh || batch.isResumed);
      if (csv) await checkOutput("--csv", csv, () => settings.fresh || isOurTable(csv, batch));
      progress = batch.progress;
      if (!isDryRun) {
        await keepCopy(invocation, piped);
        if (out) file = await open(out, "w").catch((error) => throwUnwritable("--out", error));
        if (csv) table = await Table.open();
      }
      subscriber.onStart(batch);
    },
  });
  try {
    for await (const result of results) {
      const line = `${JSON.stringify(result)}\n`;
      subscriber.onResult(result);
      await table?.add(result);
      if (file) await file.appendFile(line);
      else await subscriber.print?.(line);
    }
    const { completed, total } = progress?.() ?? {};
    if (invocation.inputCopy && !isDryRun && completed === total) await rm(invocation.inputCopy, { force: true });
  } finally {
    await file?.close();
    if (csv && table) await writeTable(table, csv, source.entries);
  }
}

/** Rejects if the input is the partial output of an unfinished batch, identified by its runs or else its path. */
async function checkEarlierStage(store: RunStore, runIds: string[], input: string | undefined): Promise<void> {
  const unfinished = await store.findUnfinishedBatch(runIds, input);
  if (!unfinished) return;
  const remedy = unfinished.invocation
    ? `To finish it, run ${unfinished.invocation.command}`
    : "Run it again to finish it";
  throw invalid(
    `The input has only some of the results of a batch that has not finished. ${remedy}\nTo go on with the results so far, add --partial`,
  );
}

async function checkOutput(flag: string, path: string, isOurs: () => boolean | Promise<boolean>): Promise<void> {
  const existing = statSync(path, { throwIfNoEntry: false });
  if (existing?.isDirectory()) throwUnwritable(flag, new Error(`${path} is a folder`));
  if (existing?.size && !(await isOurs())) {
    throw invalid(
      `${path} already exists, and is not this batch's output. Name another file, or give --fresh to overwrite it`,
    );
  }
  await access(existing ? path : dirname(path), constants.W_OK).catch((error) => throwUnwritable(flag, error));
}

/** Whether the CSV is safe to overwrite. Its path is not part of the batch's name, so the header is checked too. */
async function isOurTable(path: string, { isResumed }: CheckedBatch): Promise<boolean> {
  const start = await text(createReadStream(path, { end: HEADER_BYTES }));
  return HEADER.test(start) && (isResumed || !start.trim().includes("\n"));
}

function throwUnwritable(flag: string, error: unknown): never {
  throw invalid(`${flag} cannot be written: ${messageOf(error)}. Name a file in a folder that you can write to`, error);
}

async function writeTable(table: Table, path: string, entries: Iterable<Entry>): Promise<void> {
  try {
    await table.write(path, entries);
  } catch (cause) {
    const remedy = "The results are stored, so the same command without --fresh writes it at no cost.";
    throw new SubagentError("INTERNAL_ERROR", `--csv cannot be written: ${messageOf(cause)}. ${remedy}`, { cause });
  } finally {
    await table.close();
  }
}
