// A pipe can be read only once, so its text is kept for the commands that a report suggests.
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { BatchCommand } from "../../domain/batch.ts";
import { digest } from "../task.ts";
import type { FileBatch } from "./read-file.ts";

/** The batch's command, with the place of its copy if it read a pipe. */
export function invocationOf({ invocation, piped, settings }: FileBatch, storageDir: string): BatchCommand {
  if (piped === undefined) return invocation;
  return { ...invocation, inputCopy: join(storageDir, "inputs", digest([invocation.cwd, settings.name])) };
}

export async function keepCopy({ inputCopy }: BatchCommand, piped: string | undefined): Promise<void> {
  if (!inputCopy || piped === undefined) return;
  await mkdir(dirname(inputCopy), { recursive: true, mode: 0o700 });
  await writeFile(inputCopy, piped, { mode: 0o600 });
}
