import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Spending } from "../domain/record.ts";
import { Ledger } from "../runs/ledger.ts";
import type { Manager } from "../runs/manager.ts";
import type { Debts } from "./outbox.ts";

/** An entry for each run of a batch would add thousands to the user's session. */
const BATCH_RUNS_PER_ENTRY = 100;

/** Adds what each run spent to the session's total, once, when it settles. */
export function chargeSession(pi: ExtensionAPI, manager: Manager, debts: Debts): void {
  let batched = new Ledger();
  const batchRuns = { launched: 0, settled: 0 };
  manager.on("launched", ({ batch }) => batch && batchRuns.launched++);
  manager.on("settled", ({ id, batch, parent, label, role }, { spending }) => {
    // What a run below another has spent is in that one's total.
    if (parent) return;
    debts.note(id, "charged");
    if (!batch) return charge(pi, spending, label ?? role ?? "subagent");
    for (const entry of spending) batched.add(entry);
    if (++batchRuns.settled % BATCH_RUNS_PER_ENTRY !== 0 && batchRuns.settled < batchRuns.launched) return;
    charge(pi, batched.spending, "batch");
    batched = new Ledger();
  });
}

export function charge(pi: ExtensionAPI, spending: Spending[], note: string): void {
  try {
    for (const entry of spending) pi.appendUsage({ kind: "subagent", note, ...entry });
  } catch {
    // The session is gone, or its disk is full. The run's own record has the same figures.
  }
}
