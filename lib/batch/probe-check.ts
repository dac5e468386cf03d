// Tests the verify command itself. A command that passes with a changed file broken says nothing about that file.

import { posix } from "node:path";
import { planWorktree } from "../config/plan.ts";
import type { Parent } from "../domain/parent.ts";
import { type RunRecord, unappliedWork } from "../domain/record.ts";
import { shownCommand } from "../domain/verify-command.ts";
import { type Difference, sharedGit } from "../git/git.ts";
import { isFile } from "../git/merge/merge-files.ts";
import { findRepository } from "../git/repository.ts";
import type { Manager } from "../runs/service/manager.ts";
import { messageOf } from "../shared/errors.ts";
import { oneLine } from "../shared/text/plain.ts";
import { clip } from "../shared/text/wording.ts";

const MOST_PROBED = 3;
/** A syntax error in nearly every language. */
const NONSENSE = ")]} this file was broken on purpose {[( \"'`\n";

interface ProbeContext {
  manager: Manager;
  parent: Parent;
  signal: AbortSignal;
}

/** Breaks a changed file of the first few of these completed runs, and says of each whether its command missed that. */
export async function probeChecks(
  ids: string[],
  context: ProbeContext,
  notify: (message: string) => void,
): Promise<void> {
  const { manager, signal } = context;
  let probed = 0;
  for (const id of ids) {
    if (probed === MOST_PROBED || signal.aborted) return;
    try {
      const { record } = await manager.find(id);
      const file = await fileToBreak(record);
      if (!file || !record.verifiedBy) continue;
      if (probed === 0) notify("Testing the verify command on files that are broken on purpose. No model is called.");
      probed++;
      if (await noticesBreak(record, file, context)) continue;
      const command = clip(oneLine(shownCommand(record.verifiedBy, record.verification?.verifyVariables)));
      notify(
        `The verify command does not notice ${oneLine(file.path)}: \`${command}\` still passes with that file broken. Give a command that checks it.`,
      );
    } catch (error) {
      // The sample's results stand all the same.
      if (!signal.aborted) notify(`The verify command could not be tested: ${messageOf(error)}`);
    }
  }
}

/** The file that the task's row names, or else one that it edited, or else one that it added. */
async function fileToBreak(record: RunRecord): Promise<Difference | undefined> {
  const { checkout: worktree, verification } = record;
  const work = unappliedWork(record);
  if (!worktree || !work?.saved) return undefined;
  const files = (await sharedGit(worktree).differences(work.base, work.saved)).filter(({ after }) => isFile(after));
  const named = Object.values(verification?.verifyVariables ?? {}).map((value) => posix.join(worktree.prefix, value));
  return files.find(({ path }) => named.includes(path)) ?? files.find(({ before }) => isFile(before)) ?? files[0];
}

async function noticesBreak(
  record: RunRecord,
  { path, before }: Difference,
  { manager, parent, signal }: ProbeContext,
): Promise<boolean> {
  const { verifiedBy = "", verification, sandbox } = record;
  const work = unappliedWork(record);
  const repository = await findRepository(parent.cwd);
  const plan = await planWorktree(repository, parent, manager.installation, {
    install: verification?.install,
    sandbox,
  });
  // A command that only searches for the old code passes on nonsense, so the file gets that code back first.
  const old = isFile(before) && (await sharedGit(repository).run(["cat-file", "blob", before.object]));
  const test = {
    command: verifiedBy,
    env: verification?.verifyVariables,
    timeoutMs: verification?.verifyTimeoutMs,
    changes: work?.saved ? { base: work.base, tree: work.saved } : undefined,
  };
  const worktree = await manager.openWorktree({ ...plan, work }, parent, signal);
  try {
    for (const text of old ? [NONSENSE + old, NONSENSE] : [NONSENSE]) {
      await worktree.replaceFile(path, text);
      if ((await worktree.run(test)).trouble) return true;
    }
    return false;
  } finally {
    await worktree.close();
  }
}
