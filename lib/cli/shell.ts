import { ignore } from "../../protocol/errors.ts";
import { createManager } from "../pi/engine.ts";
import { openStandalone, type Standalone } from "../pi/standalone.ts";
import type { Manager } from "../runs/manager.ts";
import type { Parent } from "../shapes/parent.ts";
import { plain } from "../text/plain.ts";

export const EXIT = { ok: 0, failed: 1, usage: 2, interrupted: 130 } as const;

/** What every command has: its output, and a manager and a parent that are opened when first asked for. */
export class Shell {
  exitCode: number = EXIT.ok;
  readonly #write = process.stdout.write.bind(process.stdout);
  #interruption: AbortSignal | undefined;
  #manager: Promise<Manager> | undefined;
  #standalone: Promise<Standalone> | undefined;

  constructor() {
    // Standard output is for data alone, whatever the user's extensions print.
    process.stdout.write = process.stderr.write.bind(process.stderr);
    process.stdout.on("error", ignore);
  }

  /** Rejects if the reader has gone, as `head` does. */
  write(text: string): Promise<void> {
    return new Promise((resolve, reject) => this.#write(text, (error) => (error ? reject(error) : resolve())));
  }

  /** Prints data as JSON, or else as text that is safe for a terminal. */
  print(data: unknown, asText: () => string, { json }: { json?: boolean }): Promise<void> {
    return this.write(`${json ? JSON.stringify(data, null, 2) : plain(asText())}\n`);
  }

  say(text: string): void {
    process.stderr.write(`${plain(text)}\n`);
  }

  /** Aborts at Ctrl-C and the like. A second signal ends the process at once, which is as safe as any other kill. */
  interruption(): AbortSignal {
    if (this.#interruption) return this.#interruption;
    const controller = new AbortController();
    const interrupt = (): void => (controller.signal.aborted ? process.exit(EXIT.interrupted) : controller.abort());
    for (const name of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(name, interrupt);
    this.#interruption = controller.signal;
    return controller.signal;
  }

  manager(): Promise<Manager> {
    this.#manager ??= createManager({});
    return this.#manager;
  }

  standalone(trusted?: boolean): Promise<Standalone> {
    this.#standalone ??= this.manager().then(({ installation }) =>
      openStandalone(installation, process.cwd(), trusted),
    );
    return this.#standalone;
  }

  async parent(trusted?: boolean): Promise<Parent> {
    const { parent, problems } = await this.standalone(trusted);
    for (const problem of problems) this.say(`Warning: ${problem}`);
    return parent();
  }

  async close(): Promise<void> {
    await (await this.#manager?.catch(ignore))?.dispose();
    await (await this.#standalone?.catch(ignore))?.close();
  }
}
