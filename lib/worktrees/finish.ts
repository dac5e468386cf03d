import { messageOf } from "../../protocol/errors.ts";
import type { RunRecord } from "../runs/record.ts";
import type { Checkout } from "./record.ts";
import { deleteBranch, removeWorktree } from "./remove.ts";
import { saveChanges } from "./save.ts";

const KEPT = "The worktree was kept";

/** Saves first, and only then removes. Whatever fails, the record that it returns lets a later manager go on. */
export async function finishWorktree(
  start: RunRecord,
  folder: string,
  commit: (record: RunRecord) => Promise<void>,
): Promise<RunRecord> {
  const warnings = start.warnings?.filter((warning) => !warning.startsWith(KEPT));
  let record: RunRecord = { ...start, warnings: warnings?.length ? warnings : undefined };
  const checkout = start.checkout as Checkout;
  try {
    if (checkout.phase === "ready") {
      const { changes, unsaved } = await saveChanges(
        checkout,
        folder,
        `Work of subagent ${record.label ?? record.id}`.replaceAll("\0", ""),
      );
      record = { ...record, changes };
      if (unsaved.length > 0)
        throw new Error(
          `the submodule ${unsaved.join(", ")} has work that a patch cannot hold. Push or copy it, then discard the run's changes`,
        );
      record = { ...record, checkout: { ...checkout, phase: "saved" } };
      await commit(record);
    }
    await removeWorktree(checkout);
    if (!record.changes) await deleteBranch(checkout);
    return { ...record, worktree: undefined, checkout: record.changes && { ...checkout, phase: "removed" } };
  } catch (error) {
    const { path, branch } = checkout;
    return {
      ...record,
      worktree: { path, branch },
      warnings: [...(record.warnings ?? []), `${KEPT}: ${messageOf(error)}.`],
    };
  }
}
