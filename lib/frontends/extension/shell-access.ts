import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { shellEnvironment } from "../../pi/shell-environment.ts";
import { onAbort } from "../../shared/async.ts";
import { ignore } from "../../shared/errors.ts";
import { CONVERSATION, type Conversation } from "../../system/rpc/methods.ts";
import type { Peer } from "../../system/rpc/peer.ts";
import { reportRestrictions } from "../../system/rpc/remote-permissions.ts";
import type { Outbox } from "./follow-ups/outbox.ts";
import type { SubagentsApi } from "./library/subagents-api.ts";

/**
 * Gives Pi's shell the `subagents` command, and the socket through which the runs that it starts belong to this
 * conversation. Resolves to the function that ends the access.
 */
export async function openShellAccess(
  context: ExtensionContext,
  subagents: SubagentsApi,
  outbox: Outbox,
): Promise<() => void> {
  const [{ sdk, agentDir, storageDir }, server] = await Promise.all([subagents.directories(), subagents.server()]);
  const commands = new WeakSet<Peer>();
  server.addMethods(
    (peer): Conversation => ({
      async describeParent() {
        commands.add(peer);
        (await subagents.manager()).conversation = () => subagents.parent(context);
        const { models, ask, requestApproval, conversation, permissions, ...facts } = await subagents.parent(context);
        onAbort(peer.gone, reportRestrictions(permissions, peer.remote.noteRestrictions));
        return { ...facts, agentDir, storageDir, permissionState: permissions?.permissionState() };
      },
      // A command has no user to ask, so its questions are declined.
      checkToolCall: async (call) =>
        (await subagents.parent(context)).permissions?.checkToolCall(call, async () => undefined, peer.gone) ?? {},
      markSeen: async (ids) => ids.map((id) => outbox.markSeen(id)),
      addUsage: async (spending) => outbox.addUsage(spending, "batch"),
    }),
  );
  // The variable is set even if the socket cannot be opened. A command then refuses to launch runs unchecked.
  Object.assign(process.env, shellEnvironment(sdk, process.env), { [CONVERSATION]: server.path });
  await server.open().catch(ignore);
  return () => {
    if (process.env[CONVERSATION] === server.path) delete process.env[CONVERSATION];
    for (const peer of server.peers) if (commands.has(peer)) peer.close();
  };
}
