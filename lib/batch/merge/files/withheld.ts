// An ignored file that worktrees do not get, such as `.env`, must not enter the tree that an apply merges onto. From
// there it would reach the test's worktree, the apply's commits, and through a repair the model.

import { posix } from "node:path";
import { shortId } from "../../../domain/views.ts";
import { MODES } from "../../../git/git.ts";
import { listed } from "../../../shared/text/wording.ts";
import { isSecret } from "../../../worktrees/file-kinds.ts";
import { Selection } from "../../../worktrees/ignored/copy/select.ts";
import { ignoredAmong } from "../../../worktrees/ignored/users-ignored.ts";
import type { MergeContext } from "../context.ts";
import { parentFor } from "../queue/worktree.ts";
import { type Resolution, refused } from "../resolution.ts";
import type { Submission } from "../submission.ts";
import { secretsUnignoredBy } from "./unignored.ts";

/** The refusal of each submission that changes such a file of the user's, or makes git stop ignoring a secret. */
export async function refusalsForWithheld(
  submissions: Submission[],
  context: MergeContext,
): Promise<Map<Submission, Resolution>> {
  const ignored = new Set(await ignoredAmong(context.git, submissions.flatMap(possiblyWithheldPaths)));
  const refusals = new Map<Submission, Resolution>();
  for (const submission of submissions) {
    const unignored = await secretsUnignoredBy(submission, context);
    if (unignored.length > 0) {
      const cause = `With these changes, git would no longer ignore your ${listed(unignored)}, so worktrees and commits could get it`;
      refusals.set(
        submission,
        refused(`${cause}. Add it to .git/info/exclude, or continue the run to correct its .gitignore`),
      );
      continue;
    }
    const conflicts: string[] = [];
    for (const path of possiblyWithheldPaths(submission))
      if (ignored.has(path) && (await isWithheld(path, submission, context))) conflicts.push(path);
    if (conflicts.length === 0) continue;
    const cause = `The changes conflict with your ignored ${listed(conflicts)}, which subagents may not see, so no repair can merge them`;
    const remedy = `Move yours aside and apply again, or merge by hand from "subagents diff ${shortId(submission.run.id)}"`;
    refusals.set(submission, { ...refused(`${cause}. ${remedy}`), conflicts });
  }
  return refusals;
}

/** Leaves out the ordinary files that the run was given when it started. */
function possiblyWithheldPaths({ versions }: Submission): string[] {
  const paths = versions.flatMap(({ by, base, differences }) =>
    differences
      .filter(({ path, before }) => {
        const wasGiven = before.mode !== MODES.absent && base === by.checkout?.base;
        return !wasGiven || isSecret(posix.basename(path), false);
      })
      .map(({ path }) => path),
  );
  return [...new Set(paths)];
}

/** Whether the user's ignored file has content that the run has not seen, and that no worktree would be given. */
async function isWithheld(path: string, { run, versions }: Submission, context: MergeContext): Promise<boolean> {
  const { git } = context;
  // Git fails for a folder, which never enters the tree.
  const { exitCode, stdout: object } = await git.attempt(["hash-object", "--", path], { allow: 128 });
  if (exitCode !== 0) return false;
  const sides = versions.flatMap(({ differences }) => differences.filter((it) => it.path === path));
  const isKnownToRun = sides.some(({ before, after }) => before.object === object || after.object === object);
  if (isKnownToRun) return false;
  const manager = await context.manager();
  const { worktreeSetup = {} } = manager.settingsAt(await parentFor(run, context));
  const selection = new Selection(git.cwd, worktreeSetup, []);
  selection.add(path);
  return !selection.files.has(path);
}
