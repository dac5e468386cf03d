import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { shellEnvironment } from "../pi-adapter/shell-environment.ts";
import { CONVERSATION } from "../rpc/methods.ts";
import { Listener } from "../rpc/server.ts";
import { ignore } from "../shared/errors.ts";
import type { SubagentsApi } from "./subagents-api.ts";
import { charge } from "./usage.ts";

/** Gives Pi's shell the `subagents` command, and a socket by which what it starts belongs to this conversation. */
export async function openShellAccess(
  pi: ExtensionAPI,
  context: ExtensionContext,
  subagents: SubagentsApi,
  seen: (id: string) => void,
): Promise<() => Promise<void>> {
  const { sdk, agentDir, storageDir } = await subagents.directories();
  const listener = new Listener(storageDir, (peer) => ({
    async facts() {
      const { models, ask, requestApproval, conversation, permissions, ...facts } = await subagents.parent(context);
      return { ...facts, agentDir, storageDir, permissionState: permissions?.permissionState() };
    },
    // A command has no user to ask.
    checkToolCall: async ({ call }) =>
      (await subagents.parent(context)).permissions?.checkToolCall(call, async () => undefined, peer.gone) ?? {},
    async start({ launch }) {
      const [manager, parent] = [await subagents.manager(), await subagents.parent(context)];
      const origin = { verification: launch.verification };
      return "request" in launch
        ? manager.launch(launch.request, parent, origin)
        : manager.continue(launch.continuation, parent, origin);
    },
    seen: ({ ids }) => ids.forEach(seen),
    charge: ({ spending }) => charge(pi, spending, "batch"),
  }));
  // Also if the socket cannot be opened: a command then refuses to launch, where it would launch with no checks.
  Object.assign(process.env, shellEnvironment(sdk, process.env), { [CONVERSATION]: listener.path });
  await listener.open().catch(ignore);
  return () => {
    if (process.env[CONVERSATION] === listener.path) delete process.env[CONVERSATION];
    return listener.close();
  };
}
