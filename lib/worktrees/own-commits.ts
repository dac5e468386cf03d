// The commits that we add to a run's history, which are told from the user's and the agent's by their subjects.

import type { Git } from "../git/git.ts";

/** The subject of each commit that holds uncommitted files. */
export const SNAPSHOT_SUBJECT = "Uncommitted work when the subagent started";
/** The subject of a commit of the user's versions of ignored files. These stay off the branch even if edited. */
export const ORIGINALS_SUBJECT = "Ignored files before the subagent edited them";
/** How the subject starts of the commit that saves what a subagent left uncommitted. */
export const WORK_SUBJECT = "Work of subagent";

/** The last result of `headBelow`, cached because the runs of a batch mostly have the same base. */
let lastFound: { base: string; head: string } | undefined;

/** Finds the user's own commit under a run's base, by skipping our snapshot commits. */
export async function headBelow(git: Git, base: string): Promise<string> {
  if (lastFound?.base === base) return lastFound.head;
  const line = await git.run(["log", "--max-count=1", "--no-show-signature", "--format=%P%x00%s", base, "--"]);
  const [parent, subject] = line.split("\0");
  const isOurs = subject === SNAPSHOT_SUBJECT || subject === ORIGINALS_SUBJECT;
  const head = parent && isOurs ? await headBelow(git, parent) : base;
  lastFound = { base, head };
  return head;
}
