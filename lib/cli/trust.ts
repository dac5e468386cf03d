import { untrustedWarnings } from "../config/untrusted.ts";
import type { Shell } from "./shell.ts";

/** In the shell of a Pi or a subagent the trust is theirs, and no flag changes it. */
export async function warnIfUntrusted(shell: Shell, approve: boolean | undefined): Promise<void> {
  if ((await shell.conversation()) || (await shell.shellOwner())) return;
  const { agentDir } = (await shell.manager()).installation;
  const { cwd, trusted } = (await shell.headless(approve)).parent();
  for (const warning of untrustedWarnings({ agentDir, cwd, trusted })) shell.say(`Warning: ${warning}`);
}
