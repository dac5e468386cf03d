import type { Plan } from "../../config/plan.ts";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { Redirects } from "../../worktrees/redirects.ts";
import type { WorkSoFar } from "../../worktrees/save/work-so-far.ts";

/** What a run's verify command finds in its environment. Without `work`, nothing has changed yet. */
export async function verifyVariablesOf(
  { verification }: Plan,
  worktree: Worktree | undefined,
  work?: WorkSoFar,
): Promise<Record<string, string>> {
  const row = verification?.verifyVariables ?? {};
  if (!worktree?.base) return row;
  const { writeChangedList } = await import("../../worktrees/changed-list.ts");
  // A row may name a file by its path in the user's checkout.
  const redirects = new Redirects(worktree.redirects ?? []);
  return {
    ...Object.fromEntries(Object.entries(row).map(([name, value]) => [name, redirects.text(value)])),
    ...(await writeChangedList(worktree, worktree.base, work?.tree ?? worktree.base)),
  };
}
