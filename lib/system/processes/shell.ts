import { delimiter, join } from "node:path";
import type { SessionPlan } from "../../../protocol/job.ts";
import type { CommandResult } from "../../../protocol/messages.ts";
import type { Confinement } from "../../../protocol/sandbox.ts";
import type { Sdk } from "../../shared/pi/sdk.ts";
import { readPiSettings } from "../../shared/pi/settings.ts";
import { knownSecrets } from "../../shared/text/secrets.ts";
import { type Command, confine } from "../sandbox/command.ts";
import { commandResult } from "../sandbox/command-result.ts";
import type { CommandCall, CommandReply } from "./command-process.ts";
import { HelperProcess } from "./helper-process.ts";
import { withFirst } from "./search-path.ts";

const helper = new HelperProcess<CommandCall, CommandReply>("command-process");

export interface ShellCommand {
  command: string;
  cwd: string;
  /** The whole environment. */
  env: NodeJS.ProcessEnv;
  timeoutMs: number;
  sandbox: Confinement | undefined;
}

/** Runs commands as Pi's `bash` tool would in a project, with no session. */
export class PiShell {
  readonly #sdk: Sdk;
  readonly #config: ReturnType<Sdk["getShellConfig"]>;
  readonly #prefix: string | undefined;

  /** Throws if there is no such shell as Pi's settings name. */
  constructor(sdk: Sdk, project: Pick<SessionPlan, "agentDir" | "projectDir" | "trusted">) {
    const settings = readPiSettings(sdk, project);
    this.#sdk = sdk;
    this.#config = sdk.getShellConfig(settings.getShellPath());
    this.#prefix = settings.getShellCommandPrefix();
  }

  /** Resolves when the command and the rest of its process group have ended. Rejects if the signal aborts. */
  async run(command: ShellCommand, signal: AbortSignal): Promise<CommandResult> {
    const call = { ...this.processFor(command), timeoutMs: command.timeoutMs, secrets: knownSecrets() };
    const { ending, output } = await helper.run(call, signal);
    signal.throwIfAborted();
    return commandResult(ending, output, command);
  }

  /** The process that runs a command, for a caller that starts it itself. */
  processFor({ command, cwd, env, sandbox }: Omit<ShellCommand, "timeoutMs">): Command & Pick<CommandCall, "input"> {
    const { shell, args, commandTransport = "argv" } = this.#config;
    const script = [this.#prefix, command].filter(Boolean).join("\n");
    const unconfined = {
      file: shell,
      args: commandTransport === "argv" ? [...args, script] : args,
      cwd,
      env: {
        ...this.#withPiPrograms(env),
        ...(commandTransport === "env" && { [this.#sdk.SHELL_COMMAND_ENV_VAR]: script }),
      },
    };
    const input = commandTransport === "stdin" ? script : undefined;
    return { ...confine(unconfined, sandbox), input };
  }

  /** Pi downloads `rg` and `fd` into a folder of its own. */
  #withPiPrograms(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
    const folder = join(this.#sdk.getAgentDir(), "bin");
    return env.PATH?.split(delimiter).includes(folder) ? env : { ...env, ...withFirst(folder, "PATH", env) };
  }
}
