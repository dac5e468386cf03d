import type { Failed } from "../../protocol/endings.ts";
import type { Failure } from "../../protocol/errors.ts";

const FIRST_DELAY_MS = 250;
const LONGEST_DELAY_MS = 30_000;

const RETRIED_CODES: Failure["code"][] = ["AGENT_FAILED", "AGENT_TIMEOUT", "RESULT_INVALID", "WORKER_CRASHED"];

/** Whether another attempt could end differently. */
export function mayPass({ error, cause }: Failed): boolean {
  return RETRIED_CODES.includes(error.code) && cause !== "account" && cause !== "request";
}

/** Doubles each time. The jitter keeps runs that failed together from returning together. */
export function backoffMs(failures: number): number {
  return Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS * 2 ** (failures - 1)) * (0.5 + Math.random() / 2);
}
