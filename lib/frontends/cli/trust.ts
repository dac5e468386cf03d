import { untrustedWarnings } from "../../config/untrusted.ts";
import { isSandboxed } from "./sandboxed.ts";
import type { Shell } from "./shell.ts";

/** Does nothing in the shell of a Pi or a subagent, where the command inherits their trust and no flag changes it. */
export async function warnIfUntrusted(shell: Shell, approve: boolean | undefined): Promise<void> {
  if (isSandboxed || (await shell.conversation()) || (await shell.callingRun())) return;
  const { agentDir } = (await shell.manager()).installation;
  const { cwd, trusted } = (await shell.headless(approve)).parent();
  for (const warning of untrustedWarnings({ agentDir, cwd, trusted })) shell.say(`Warning: ${warning}`);
}
