import type { Failure } from "../../protocol/errors.ts";

const FIRST_DELAY_MS = 250;
const LONGEST_DELAY_MS = 30_000;

const RETRIED_CODES: Failure["code"][] = ["AGENT_FAILED", "AGENT_TIMEOUT", "RESULT_INVALID", "WORKER_CRASHED"];
const FINAL_STATUSES = [401, 402, 403, 404];
/** For providers that report no HTTP status, and for errors that come before any request. */
const FINAL_MESSAGE =
  /^40[1-4]\b|unauthori[sz]ed|(invalid|incorrect|no) api.?key|is not configured|unknown (model|provider)|model.not.found/i;

/** Whether another attempt could end differently. `status` is that of the provider's last response. */
export function mayPass({ code, message }: Failure, status: number | undefined): boolean {
  if (code === "AGENT_FAILED" && (FINAL_STATUSES.includes(status ?? 0) || FINAL_MESSAGE.test(message))) return false;
  return RETRIED_CODES.includes(code);
}

/** Doubles each time. The jitter keeps runs that failed together from returning together. */
export function backoffMs(failures: number): number {
  return Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS * 2 ** (failures - 1)) * (0.5 + Math.random() / 2);
}
