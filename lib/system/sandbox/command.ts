import type { Confinement } from "../../../protocol/sandbox.ts";
import { bubblewrapArguments } from "./bubblewrap.ts";
import { seatbeltArguments } from "./seatbelt.ts";

/** Set in every sandboxed command. It holds the path of the run's own socket, or "on" if the run may not delegate. */
export const SANDBOX_VARIABLE = "PI_SUBAGENTS_SANDBOX";

export interface Command {
  file: string;
  args: string[];
  cwd: string;
  env: NodeJS.ProcessEnv;
}

/** The command that runs this one in the sandbox, if there is one. */
export function confine(command: Command, confinement: Confinement | undefined): Command {
  if (!confinement) return command;
  const { cwd } = command;
  const [file = "", ...leading] = confinement.launcher;
  const limits = process.platform === "darwin" ? seatbeltArguments(confinement) : bubblewrapArguments(confinement, cwd);
  const variables = Object.entries({ ...command.env, ...confinement.env }).filter(([, value]) => value != null);
  return {
    file,
    args: [...leading, ...limits, command.file, ...command.args],
    cwd,
    env: Object.fromEntries(variables) as NodeJS.ProcessEnv,
  };
}
