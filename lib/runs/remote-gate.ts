import type { Ruling } from "../../protocol/messages.ts";
import type { Peer } from "../control/peer.ts";
import { isDead } from "../processes/owners.ts";
import type { GatedCall, GateSeed } from "../shapes/gate.ts";

/**
 * Asks a Pi in another process to rule on a call. Resolves to undefined only if that Pi has hung up or died, so that a
 * stand-in may rule. Any other trouble rejects, which blocks the call.
 */
export async function judgeRemotely(
  peer: Peer | undefined,
  call: GatedCall,
  seed: GateSeed,
): Promise<Ruling | undefined> {
  const ruling = await peer?.ask("judge", { call }).catch((error) => {
    if (!peer.gone.aborted) throw error;
  });
  if (ruling) return ruling;
  if (!seed.isLive || peer?.hasHungUp || (await isDead(seed.owner))) return undefined;
  throw new Error("The call is blocked, since the Pi that checks this run's tool calls cannot be reached.");
}
