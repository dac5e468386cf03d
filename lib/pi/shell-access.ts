import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { ignore } from "../../protocol/errors.ts";
import { Listener } from "../control/listener.ts";
import { CONVERSATION } from "../control/orders.ts";
import { shellEnvironment } from "../launch/shell-environment.ts";
import type { Service } from "./service.ts";
import { charge } from "./usage.ts";

/** Gives Pi's shell the `subagents` command, and a socket by which what it starts belongs to this conversation. */
export async function openShellAccess(
  pi: ExtensionAPI,
  context: ExtensionContext,
  service: Service,
  seen: (id: string) => void,
): Promise<() => Promise<void>> {
  const { sdk, agentDir, storageDir } = await service.directories();
  const listener = new Listener(storageDir, (peer) => ({
    async facts() {
      const { models, ask, requestApproval, conversation, gate, ...facts } = await service.parent(context);
      return { ...facts, agentDir, storageDir, seed: gate?.seed() };
    },
    // A command has no user to ask.
    judge: async ({ call }) =>
      (await service.parent(context)).gate?.judge(call, async () => undefined, peer.gone) ?? {},
    async start({ launch }) {
      const [manager, parent] = [await service.manager(), await service.parent(context)];
      const origin = { verification: launch.verification };
      return "request" in launch
        ? manager.launch(launch.request, parent, origin)
        : manager.continue(launch.sequel, parent, origin);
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
