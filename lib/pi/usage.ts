import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Ledger } from "../runs/ledger.ts";
import type { Manager } from "../runs/manager.ts";

/** An entry for each run of a batch would add thousands to the user's session. */
const BATCH_RUNS_PER_ENTRY = 100;

/** Adds what each run spent to the session's total, once, when it settles. */
export function chargeSession(pi: ExtensionAPI, manager: Manager): void {
  let batched = new Ledger();
  let batchedRuns = 0;
  const charge = ({ spending }: Ledger, note: string): void => {
    try {
      for (const entry of spending) pi.appendUsage({ kind: "subagent", note, ...entry });
    } catch {
      // The session is gone, or its disk is full. The run's own record has the same figures.
    }
  };
  manager.on("settled", ({ record, ledger, name }) => {
    if (!record.batch) return charge(ledger, name);
    for (const entry of ledger.spending) batched.add(entry);
    if (++batchedRuns % BATCH_RUNS_PER_ENTRY !== 0 && manager.live.some((run) => run.record.batch)) return;
    charge(batched, "batch");
    batched = new Ledger();
  });
}
