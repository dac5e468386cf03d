// Words the result of a user's command. Results are compared, so every place that runs one must word it alike.

import type { CommandResult } from "../../../protocol/messages.ts";
import type { Confinement } from "../../../protocol/sandbox.ts";
import { explainRefusal } from "./access.ts";

export type CommandEnding =
  | { type: "exited"; code: number | null }
  | { type: "timedOut"; timeoutMs: number }
  | { type: "notRun"; reason: string };

export function commandResult(
  ending: CommandEnding,
  output: string,
  { sandbox, cwd }: { sandbox: Confinement | undefined; cwd: string },
): CommandResult {
  const trouble = troubleOf(ending);
  // The reason names the run's own folders, so it stays out of the output by which failures are compared.
  const isRefused = trouble && sandbox && explainRefusal(output, sandbox, cwd);
  return {
    trouble: isRefused
      ? `${trouble}, perhaps because the sandbox refused it something (see sandbox.allowWrite, allowRead and allowEnv)`
      : trouble,
    output,
  };
}

function troubleOf(ending: CommandEnding): string | undefined {
  switch (ending.type) {
    case "exited":
      return ending.code === 0 ? undefined : `exited with code ${ending.code}`;
    case "timedOut":
      return `took longer than its verifyTimeoutMs of ${ending.timeoutMs}`;
    case "notRun":
      return `could not be run (${ending.reason})`;
  }
}
