import { setTimeout as sleep } from "node:timers/promises";
import { within } from "../../lib/shared/async.ts";
import { ignore } from "../../lib/shared/errors.ts";
import { textOf } from "../../test/support/model.ts";
import { isFollowUp, type PiEvent } from "../../test/support/pi.ts";
import { call, fault, latch } from "../../test/support/steps.ts";
import { HANGS } from "../support/faults.ts";
import type { Arena } from "./contenders.ts";

const NOTICE_WAIT_MS = 12_000;
const HANG_WAIT_MS = 1000;
const ANSWER_WAIT_MS = 3000;

export interface Survival {
  outcome: "contained" | "sibling held up" | "Pi frozen" | "Pi died";
  /** From the faulty call until the parent was told that the run had failed. No tool can tell that of a hang. */
  failedAfterMs: number | undefined;
}

/** A sibling is in mid-run when the fault comes, and must finish its next turn afterwards. */
export async function survive(kind: string, { world, contender, start }: Arena): Promise<Survival> {
  const pi = await start();
  const [siblingGoes, victimGoes] = [latch(call("read", { path: "README.md" })), latch(fault(kind))];
  const [sibling, victim] = [world.model.script(siblingGoes), world.model.script(victimGoes)];
  await pi.calls([sibling, victim].map(({ prompt }) => contender.launch(prompt, "background")));
  await Promise.all([sibling.request(), victim.request()]);

  const from = performance.now();
  const isNotice = (event: PiEvent): boolean => isFollowUp(event) && /fail|error/i.test(textOf(event.message));
  const noticed = pi.event(isNotice, pi.events.length).then(() => performance.now() - from, ignore);
  victimGoes.open();
  const failedAfterMs = await (HANGS.includes(kind) ? sleep(HANG_WAIT_MS, undefined) : within(NOTICE_WAIT_MS, noticed));
  if (victim.requests.length > 1) throw new Error(`The fault ${kind} did not happen in ${contender.name}.`);

  siblingGoes.open();
  const answered = await within(ANSWER_WAIT_MS, pi.send({ type: "get_state" }).catch(ignore));
  if (!answered) return { outcome: pi.isAlive ? "Pi frozen" : "Pi died", failedAfterMs };
  return {
    outcome: (await within(ANSWER_WAIT_MS, sibling.request(1))) ? "contained" : "sibling held up",
    failedAfterMs,
  };
}
