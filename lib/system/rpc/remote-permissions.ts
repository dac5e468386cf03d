import { isDeepStrictEqual } from "node:util";
import type { PermissionDecision } from "../../../protocol/messages.ts";
import {
  type Ask,
  type CallToCheck,
  isTurnedOff,
  type PermissionChecker,
  type PermissionState,
  type Restrictions,
  turnedOffDecision,
} from "../../domain/permissions.ts";
import { poll } from "../../shared/async.ts";
import { ignore } from "../../shared/errors.ts";
import { isDead } from "../processes/owners.ts";
import type { Peer } from "./peer.ts";

/** Pi has no event for a change of its tools or handlers. */
const RESTRICTIONS_POLL_MS = 250;

/** `undecided` means that only the conversation can decide. `reason` is a sentence that says why. */
type OfflineCheck = { kind: "decided"; decision: PermissionDecision } | { kind: "undecided"; reason: string };

/**
 * Asks a Pi in another process to check a tool call. Resolves to undefined only if that Pi has disconnected cleanly or
 * died, so that the offline checker may decide. Any other failure rejects, which blocks the call.
 */
export async function checkRemotely(
  peer: Peer | undefined,
  call: CallToCheck,
  permissionState: PermissionState,
  signal: AbortSignal,
): Promise<PermissionDecision | undefined> {
  const decision = await peer?.remote.checkToolCall(call, signal).catch((error) => {
    if (!peer.gone.aborted) throw error;
  });
  if (decision) return decision;
  const hasLeft = !permissionState.isLive || peer?.hasClosedCleanly;
  if (hasLeft || (await isDead(permissionState.owner))) return undefined;
  throw new Error("The call is blocked, since the Pi that checks this run's tool calls cannot be reached.");
}

/** Checks a tool call once its Pi has gone. `last` is what that Pi last reported, if it has since the launch. */
export async function checkOffline(
  offline: PermissionChecker,
  last: Restrictions | undefined,
  call: CallToCheck,
  ask: Ask,
  signal: AbortSignal,
): Promise<OfflineCheck> {
  const { isLive, restrictions: atLaunch } = offline.permissionState();
  const restrictions = last ?? atLaunch;
  if (restrictions && isTurnedOff(call, restrictions)) return { kind: "decided", decision: turnedOffDecision(call) };
  const holders = (isLive && restrictions?.heldInMemory) || [];
  if (holders.length === 0) return { kind: "decided", decision: await offline.checkToolCall(call, ask, signal) };

  // Fresh copies of the extensions can still block the call, but their consent proves nothing.
  let hasAsked = false;
  const decline: Ask = async () => {
    hasAsked = true;
    return undefined;
  };
  const decision = await offline.checkToolCall(call, decline, signal);
  if (decision.block && !hasAsked) return { kind: "decided", decision };
  const reason = `Its conversation was closed, and ${holders.join(", ")} may have held a restriction there only in memory.`;
  return { kind: "undecided", reason };
}

/** Keeps another process up to date, for when this Pi is suspended or gone. Returns the function that ends that. */
export function reportRestrictions(
  permissions: PermissionChecker | undefined,
  send: (restrictions: Restrictions) => Promise<unknown>,
): () => void {
  let reported: Restrictions | undefined;
  const report = async (): Promise<void> => {
    const restrictions = permissions?.restrictions?.();
    if (!restrictions || isDeepStrictEqual(restrictions, reported)) return;
    reported = restrictions;
    // It fails only if the process has gone or is suspended, and a suspended one reads the message later.
    await send(restrictions).catch(ignore);
  };
  report();
  const stopPolling = poll(RESTRICTIONS_POLL_MS, report);
  const stopListening = permissions?.onRestrictionsChange?.(report);
  return () => {
    stopPolling();
    stopListening?.();
  };
}
