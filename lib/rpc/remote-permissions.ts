import type { PermissionDecision } from "../../protocol/messages.ts";
import type { CallToCheck, PermissionState } from "../domain/permissions.ts";
import { isDead } from "../processes/owners.ts";
import type { Peer } from "./peer.ts";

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
  if (!permissionState.isLive || peer?.hasClosedCleanly || (await isDead(permissionState.owner))) return undefined;
  throw new Error("The call is blocked, since the Pi that checks this run's tool calls cannot be reached.");
}
