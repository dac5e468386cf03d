// The `subagents` command inside a sandbox, where it can reach nothing but its own run's socket.

import type { RunsById } from "../../runs/service/run-access.ts";
import { SubagentError } from "../../shared/errors.ts";
import { Peer } from "../../system/rpc/peer.ts";
import { SANDBOX_VARIABLE } from "../../system/sandbox/command.ts";

export const isSandboxed: boolean = !!process.env[SANDBOX_VARIABLE];

export function notInSandbox(): SubagentError {
  const allowed = "run, continue, wait, list, show, transcript and diff, for the subagent's own runs";
  const apply = 'To take a run\'s changes, run this at the top of the repository: "subagents diff ID | git apply"';
  return new SubagentError("AGENT_FAILED", `In a sandbox, the only commands are ${allowed}. ${apply}.`);
}

export async function dialOwnRun(): Promise<Peer> {
  const socket = process.env[SANDBOX_VARIABLE];
  const peer = socket?.startsWith("/") ? await Peer.dial(socket) : undefined;
  if (!peer) throw new SubagentError("AGENT_FAILED", "This subagent may not delegate. Do the work yourself.");
  return peer;
}

export async function ownRuns(): Promise<RunsById> {
  const { remote } = await dialOwnRun();
  return {
    completeId: (id) => remote.completeId({ id }),
    describe: (id) => remote.describe({ id }),
    inspect: (id) => remote.describe({ id }).then(({ prompt, live, can, latest, ...detail }) => detail),
    list: async ({ state, newest = Number.POSITIVE_INFINITY } = {}) =>
      (await remote.list({})).filter((run) => !state || run.state === state).slice(-newest),
    wait: (id, signal) => remote.wait({ id }, signal),
    stop: (id) => remote.stop({ id }).then(() => remote.wait({ id })),
  };
}
