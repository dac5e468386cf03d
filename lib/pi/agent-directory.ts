import { homedir } from "node:os";
import { join, resolve } from "node:path";

/** What Pi's `getAgentDir` returns, for a command that would otherwise load Pi for this alone. */
export function agentDirectory(): string {
  const given = process.env.PI_CODING_AGENT_DIR?.replace(/^~(?=[\\/]|$)/, homedir);
  return resolve(given || join(homedir(), ".pi", "agent"));
}

export function storageDirectory(agentDir: string): string {
  return join(agentDir, "subagents");
}
