import type { Plan } from "../../config/plan.ts";
import type { Checkout } from "../../domain/changes/worktree.ts";
import { Redirects } from "../../worktrees/redirects.ts";
import type { WorkSoFar } from "../../worktrees/save/work-so-far.ts";

/** What a run's verify command finds in its environment. Without `work`, nothing has changed yet. */
export async function verifyVariablesOf(
  { verification }: Plan,
  checkout: Checkout | undefined,
  work?: WorkSoFar,
): Promise<Record<string, string>> {
  const row = verification?.verifyVariables ?? {};
  if (!checkout?.base) return row;
  const { writeChangedList } = await import("../../worktrees/changed-list.ts");
  // A row may name a file by its path in the user's checkout.
  const redirects = new Redirects(checkout.redirects ?? []);
  return {
    ...Object.fromEntries(Object.entries(row).map(([name, value]) => [name, redirects.text(value)])),
    ...(await writeChangedList(checkout, checkout.base, work?.tree ?? checkout.base)),
  };
}
