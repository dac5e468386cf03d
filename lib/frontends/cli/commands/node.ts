import { queueOf } from "../../../batch/input/flags.ts";
import { sharingOf } from "../../../batch/run-batch.ts";
import { BatchSettings } from "../../../batch/task.ts";
import { checkSandbox, mergeSandboxes } from "../../../config/sandbox.ts";
import { parseArguments } from "../../../domain/request.ts";
import { QUEUE_VARIABLE } from "../../../system/rpc/methods.ts";
import type { Shell } from "../shell.ts";

interface NodeFlags extends Pick<BatchSettings, "concurrency" | "runsPerWorker"> {
  queue?: string | true;
  approve?: boolean;
  sandbox?: boolean;
}

export async function worker(
  shell: Shell,
  { queue = true, approve, sandbox: flag, ...limits }: NodeFlags,
): Promise<void> {
  const url = queueOf(queue) as string;
  // The commands that tasks run must not find the password, in their environment or with `ps`.
  delete process.env[QUEUE_VARIABLE];
  if (/@|password=/.test(url)) process.title = "subagents worker";
  const sharing = sharingOf(parseArguments(BatchSettings, limits));
  const signal = shell.interruption();
  const [{ runNode }, manager, parent] = await Promise.all([
    import("../../../batch/cluster/node/node.ts"),
    shell.manager(),
    shell.parent(approve),
  ]);
  const sandbox = mergeSandboxes(manager.settingsAt(parent).sandbox, flag);
  await checkSandbox(sandbox);
  await runNode(url, { manager, parent, sandbox, ...sharing, log: (text) => shell.say(text) }, signal);
}
