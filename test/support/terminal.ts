import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { findProgram } from "./programs.ts";
import type { PiOptions, World } from "./world.ts";

const TMUX = await findProgram("tmux");
const PATIENCE_MS = 30_000;

/** The real Pi in a real terminal: a tmux server of its own. */
export class Terminal {
  readonly #world: World;

  constructor(
    world: World,
    { columns = 100, rows = 40, ...options }: PiOptions & { columns?: number; rows?: number } = {},
  ) {
    this.#world = world;
    world.write(
      "tmux.conf",
      "set -g extended-keys on\nset -g escape-time 0\nset -g status off\nset -g default-terminal tmux-256color\n",
    );
    const variables = Object.entries({ COLORTERM: "truecolor", ...options.env }).flatMap(([name, value]) => [
      "-e",
      `${name}=${value}`,
    ]);
    const size = ["-x", String(columns), "-y", String(rows)];
    this.#tmux(
      "-f",
      world.path("tmux.conf"),
      "new-session",
      "-d",
      ...size,
      ...variables,
      "-c",
      world.cwd,
      process.execPath,
      ...world.piArguments(options),
    );
  }

  get pid(): number {
    return Number(this.#tmux("display-message", "-p", "#{pane_pid}"));
  }

  screen({ colours = false } = {}): string {
    return this.#tmux("capture-pane", "-p", ...(colours ? ["-e", "-N"] : []));
  }

  press(...keys: string[]): void {
    this.#tmux("send-keys", ...keys);
  }

  type(text: string): void {
    this.#tmux("send-keys", "-l", text);
  }

  async submit(text: string): Promise<void> {
    this.type(text);
    await this.sees(text);
    this.press("Enter");
  }

  /** Moves down one of Pi's menus to this entry, and takes it. */
  async choose(label: string): Promise<void> {
    const lines = (await this.sees(new RegExp(`^[ →]+${label} *$`, "m"))).split("\n");
    const steps =
      lines.findLastIndex((line) => line.replace("→", "").trim() === label) -
      lines.findLastIndex((line) => line.includes("→ "));
    this.press(...Array<string>(steps).fill("Down"), "Enter");
  }

  /** A terminal has no event for its contents, so this looks until the text is there. */
  async sees(expected: string | RegExp | ((screen: string) => boolean)): Promise<string> {
    const isThere = (screen: string): boolean =>
      typeof expected === "function"
        ? expected(screen)
        : typeof expected === "string"
          ? screen.includes(expected)
          : expected.test(screen);
    for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(15)) {
      const screen = this.screen();
      if (isThere(screen)) return screen;
    }
    throw new Error(`The terminal never showed ${expected}:\n${this.screen()}`);
  }

  resize(columns: number, rows: number): void {
    this.#tmux("resize-window", "-x", String(columns), "-y", String(rows));
  }

  close(): void {
    this.#tmux("kill-server");
  }

  #tmux(...args: string[]): string {
    const env = { ...this.#world.env, LANG: "C.UTF-8" };
    return execFileSync(TMUX, ["-u", "-S", this.#world.path("tmux.socket"), ...args], { env, encoding: "utf8" });
  }
}
