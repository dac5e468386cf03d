import type { SettingsManager } from "@earendil-works/pi-coding-agent";
import { explainRefusal } from "../../lib/sandbox/access.ts";
import { after } from "../../lib/shared/async.ts";
import { messageOf } from "../../lib/shared/errors.ts";
import type { Sdk } from "../../lib/shared/pi.ts";
import type { CommandResult } from "../../protocol/messages.ts";
import type { Confinement } from "../../protocol/sandbox.ts";
import { confined } from "../containment/sandbox.ts";

/** Keep both ends of the output: a compiler's first error is at the start, and a test summary at the end. */
const [HEAD_BYTES, TAIL_BYTES] = [4000, 12_000];

interface VerifyCommand {
  command: string;
  timeoutMs: number;
  cwd: string;
  sandbox: Confinement | undefined;
  signal: AbortSignal;
}

/** Runs the verify command in the same shell as the child's `bash` tool. */
export async function runVerifyCommand(
  sdk: Sdk,
  settings: SettingsManager,
  { command, timeoutMs, cwd, sandbox, signal }: VerifyCommand,
): Promise<CommandResult> {
  const output = new TruncatedOutput();
  const timeout = new AbortController();
  const cancelTimer = after(timeoutMs, () => timeout.abort());
  const script = [settings.getShellCommandPrefix(), command].filter(Boolean).join("\n");
  const shell = sdk.createLocalBashOperations({ shellPath: settings.getShellPath() });
  const options = { onData: (chunk: Buffer) => output.add(chunk), signal: AbortSignal.any([signal, timeout.signal]) };
  const trouble = await confined(sandbox, () => shell.exec(script, cwd, options))
    .then(
      ({ exitCode }) => (exitCode === 0 ? undefined : `exited with code ${exitCode}`),
      (error) =>
        timeout.signal.aborted
          ? `took longer than its verifyTimeoutMs of ${timeoutMs}`
          : `could not be run (${messageOf(error)})`,
    )
    .finally(cancelTimer);
  const text = output.toString();
  // The reason names the run's own folders, so it stays out of the output by which failures are compared.
  const isRefused = trouble && sandbox && explainRefusal(text, sandbox, cwd);
  return {
    trouble: isRefused ? `${trouble}, perhaps because the sandbox refused it something` : trouble,
    output: text,
  };
}

/** Keeps only the start and the end of a command's output. */
class TruncatedOutput {
  #head: Buffer = Buffer.alloc(0);
  #tail: Buffer = Buffer.alloc(0);
  #bytes = 0;

  add(chunk: Buffer): void {
    const room = HEAD_BYTES - this.#head.length;
    this.#bytes += chunk.length;
    if (room > 0) this.#head = Buffer.concat([this.#head, chunk.subarray(0, room)]);
    this.#tail = Buffer.concat([this.#tail, chunk.subarray(room)]).subarray(-TAIL_BYTES);
  }

  toString(): string {
    const skipped = this.#bytes - this.#head.length - this.#tail.length;
    const gap = Buffer.from(skipped > 0 ? `\n[${skipped} bytes left out]\n` : "");
    return Buffer.concat([this.#head, gap, this.#tail]).toString();
  }
}
