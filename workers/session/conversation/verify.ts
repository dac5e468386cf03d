import { delimiter, join } from "node:path";
import type { SettingsManager } from "@earendil-works/pi-coding-agent";
import { after } from "../../../lib/shared/async.ts";
import { messageOf } from "../../../lib/shared/errors.ts";
import type { Sdk } from "../../../lib/shared/pi/sdk.ts";
import { TruncatedOutput } from "../../../lib/shared/text/truncated-output.ts";
import { type CommandEnding, commandResult } from "../../../lib/system/sandbox/command-result.ts";
import type { CommandResult, VerifyCall } from "../../../protocol/messages.ts";
import type { Confinement } from "../../../protocol/sandbox.ts";
import { confined } from "../../containment/sandbox.ts";

interface VerifyCommand extends VerifyCall {
  cwd: string;
  sandbox: Confinement | undefined;
  signal: AbortSignal;
}

/** Runs the verify command in the same shell as the child's `bash` tool. */
export async function runVerifyCommand(
  sdk: Sdk,
  settings: SettingsManager,
  { command, timeoutMs, variables, cwd, sandbox, signal }: VerifyCommand,
): Promise<CommandResult> {
  const output = new TruncatedOutput();
  const timeout = new AbortController();
  const cancelTimer = after(timeoutMs, () => timeout.abort());
  const script = [settings.getShellCommandPrefix(), command].filter(Boolean).join("\n");
  const shell = sdk.createLocalBashOperations({ shellPath: settings.getShellPath() });
  const options = {
    env: { ...shellEnvironment(sdk), ...variables },
    onData: (chunk: Buffer) => output.add(chunk),
    signal: AbortSignal.any([signal, timeout.signal]),
  };
  const ending = await confined(sandbox, () => shell.exec(script, cwd, options))
    .then(
      ({ exitCode }): CommandEnding => ({ type: "exited", code: exitCode }),
      (error): CommandEnding =>
        timeout.signal.aborted ? { type: "timedOut", timeoutMs } : { type: "notRun", reason: messageOf(error) },
    )
    .finally(cancelTimer);
  return commandResult(ending, output.toString(), { sandbox, cwd });
}

/** What Pi gives a command by default, and does not export: its own folder of programs is on the PATH. */
function shellEnvironment(sdk: Sdk): NodeJS.ProcessEnv {
  const folder = join(sdk.getAgentDir(), "bin");
  const name = Object.keys(process.env).find((key) => key.toUpperCase() === "PATH") ?? "PATH";
  const folders = process.env[name]?.split(delimiter) ?? [];
  return { ...process.env, [name]: (folders.includes(folder) ? folders : [folder, ...folders]).join(delimiter) };
}
