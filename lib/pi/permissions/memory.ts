// We cannot read an extension's variables. So we note when it may have changed them: once it has been used, a copy that
// is loaded after the conversation has closed may allow what the original would block.

import { EventEmitter } from "node:events";
import type { ExtensionRunner } from "@earendil-works/pi-coding-agent";
import { BUILT_IN_TOOLS } from "../../../protocol/job.ts";
import { permissionExtensions } from "../internals.ts";

const watched = new WeakMap<ExtensionRunner, ExtensionMemory>();

/** The first call for a runner starts the watch, so make it as the session starts. */
export function memoryOf(runner: ExtensionRunner): ExtensionMemory {
  const memory = watched.get(runner) ?? new ExtensionMemory(runner);
  watched.set(runner, memory);
  return memory;
}

/** Emits `change` whenever the conversation's restrictions may have changed. */
export class ExtensionMemory extends EventEmitter<{ change: [] }> {
  readonly #runner: ExtensionRunner;
  readonly #used = new Set<string>();

  constructor(runner: ExtensionRunner) {
    super();
    this.setMaxListeners(0);
    this.#runner = runner;
    this.#watchCommands();
    this.#watchShortcuts();
    this.#watchToolCalls();
  }

  /** The paths of the extensions with a permission check that have blocked a call, or whose command, shortcut or tool was used. */
  get holders(): string[] {
    return permissionExtensions(this.#runner)
      .map(({ path }) => path)
      .filter((path) => this.#used.has(path));
  }

  noteUse(path: string): void {
    this.#used.add(path);
    this.emit("change");
  }

  #watchCommands(): void {
    const getCommand = this.#runner.getCommand.bind(this.#runner);
    this.#runner.getCommand = (name) => {
      const command = getCommand(name);
      return command && { ...command, handler: this.#noting(command.sourceInfo.path, command.handler) };
    };
  }

  #watchShortcuts(): void {
    const getShortcuts = this.#runner.getShortcuts.bind(this.#runner);
    this.#runner.getShortcuts = (keybindings) => {
      const shortcuts = getShortcuts(keybindings);
      for (const [key, shortcut] of shortcuts)
        shortcuts.set(key, { ...shortcut, handler: this.#noting(shortcut.extensionPath, shortcut.handler) });
      return shortcuts;
    };
  }

  #watchToolCalls(): void {
    const emitToolCall = this.#runner.emitToolCall.bind(this.#runner);
    this.#runner.emitToolCall = async (event) => {
      const result = await emitToolCall(event);
      for (const { path, tools } of permissionExtensions(this.#runner)) {
        const isOwnTool = tools.has(event.toolName) && !BUILT_IN_TOOLS.includes(event.toolName);
        // Pi does not say which extension blocked the call.
        if (result?.block || isOwnTool) this.noteUse(path);
      }
      return result;
    };
  }

  /** The use is noted before the handler too, since Pi may be killed while it runs. */
  #noting<Args extends unknown[]>(
    path: string,
    handler: (...args: Args) => Promise<void> | void,
  ): (...args: Args) => Promise<void> {
    return async (...args) => {
      this.noteUse(path);
      try {
        await handler(...args);
      } finally {
        this.noteUse(path);
      }
    };
  }
}
