import type { SavedWork } from "../../../domain/changes/worktree.ts";
import type { Parent } from "../../../domain/parent.ts";
import { parentAt } from "../../../runs/service/earlier-work.ts";
import { headBelow, SNAPSHOT_SUBJECT } from "../../../worktrees/own-commits.ts";
import type { ChangedRun, MergeContext } from "../context.ts";

/** The starting point for a worktree with the files of `tree`. Those of `edited` count as the run's own changes. */
export async function workFrom({ git }: MergeContext, tree: string, edited = tree): Promise<SavedWork> {
  // The tree may hold the user's uncommitted files, and this subject keeps its commit off every branch.
  const base = await git.commit(tree, ["HEAD"], SNAPSHOT_SUBJECT);
  const saved = edited === tree ? undefined : await git.commit(edited, [base], "Changes to repair");
  return { branch: `subagent-${base}`, base, saved, head: await headBelow(git, base) };
}

/** The caller, in the run's directory and with the trust that the run had there, unless the user has withdrawn it. */
export async function parentFor(run: ChangedRun, { parent, manager }: MergeContext): Promise<Parent> {
  const caller = await parent();
  if (caller.cwd === run.cwd && caller.trusted) return { ...caller, approved: caller.approved || run.approved };
  return parentAt(run, { ...caller, cwd: "" }, (await manager()).installation);
}
