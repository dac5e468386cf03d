import { posix } from "node:path";
import type { VerifyVariables } from "../../../domain/options.ts";
import type { Command } from "./checks.ts";

/**
 * Joins commands into the one that a repair in `directory` must pass. Two rows have different values under the same
 * names, so all but the first command's are renamed. Values and directories stay in variables, and never become code.
 */
export function repairCommand(
  commands: Command[],
  directory: string,
): { verify: string; verifyVariables: VerifyVariables } | undefined {
  const verifyVariables: VerifyVariables = {};
  const parts = commands.map((one, at) => {
    let { command } = one;
    for (const [name, value] of Object.entries(one.variables)) {
      const renamed = at === 0 ? name : `${name}__${at}`;
      command = command.replace(new RegExp(`(?<=\\$\\{)${name}\\b`, "g"), renamed);
      verifyVariables[renamed] = value;
    }
    if (one.directory === directory) return command;
    const name = `PI_SUBAGENT_ROW__directory_${at}`;
    verifyVariables[name] = `./${posix.relative(`/${directory}`, `/${one.directory}`)}`;
    return `cd "\${${name}}" || exit\n${command}`;
  });
  const verify = parts.length > 1 ? parts.map((part) => `(${part}\n)`).join(" && ") : parts[0];
  return verify ? { verify, verifyVariables } : undefined;
}
