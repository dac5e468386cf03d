// A journal is written beside a run's patch before any of the user's files change. If the process is killed while they
// do, the next apply or undo completes the change from it.
import { existsSync } from "node:fs";
import { readFile, rename, rm, writeFile } from "node:fs/promises";
import * as v from "valibot";
import { Applied } from "../domain/checkout.ts";
import { ignore } from "../shared/errors.ts";
import type { Git } from "../worktrees/git.ts";
import type { ChangedRun } from "./context.ts";

/** The trees of the files before and after. All the runs of one apply have the same two. */
const Journal = v.object({ from: v.string(), to: v.string(), applied: v.optional(Applied) });
export type Journal = v.InferOutput<typeof Journal>;

type Action = "apply" | "undo";

export async function writeJournal(run: ChangedRun, action: Action, journal: Journal): Promise<void> {
  const path = pathOf(run, action);
  await writeFile(`${path}.new`, JSON.stringify(journal), { mode: 0o600, flush: true });
  await rename(`${path}.new`, path);
}

/** A journal is ignored if git has garbage-collected its trees, which have no ref. */
export async function readJournal(git: Git, run: ChangedRun, action: Action): Promise<Journal | undefined> {
  const text = await readFile(pathOf(run, action), "utf8").catch(ignore);
  const { success, output: journal } = v.safeParse(v.pipe(v.string(), v.parseJson(), Journal), text);
  const isUsable = success && (journal.applied?.root ?? git.cwd) === git.cwd;
  return isUsable && (await git.resolveAll([journal.from, journal.to])).every(Boolean) ? journal : undefined;
}

export function hasJournal(run: ChangedRun, action: Action): boolean {
  return existsSync(pathOf(run, action));
}

export function removeJournal(run: ChangedRun, action: Action): Promise<void> {
  return rm(pathOf(run, action), { force: true });
}

function pathOf({ changes }: ChangedRun, action: Action): string {
  return `${changes.patch}.${action}ing`;
}
