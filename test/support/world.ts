import { execFileSync, execSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { type Request, ScriptedModel } from "./model.ts";
import { Pi } from "./pi.ts";

export const PACKAGE = resolve(import.meta.dirname, "../..");
/** Set PI_CLI to test against another Pi. */
export const PI_CLI =
  process.env.PI_CLI ?? join(PACKAGE, "node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js");

export const SETTINGS = "agent/pi-extensible-workflows/settings.json";
export const POOL_SETTINGS = "agent/pi-subagent-pool.json";
export const ROLES = "agent/pi-extensible-workflows/roles";
/** Dollars for a million tokens. */
export const PRICES = { input: 1, output: 2, cacheRead: 0, cacheWrite: 0 };

const IDENTITY = ["-c", "user.name=Sample", "-c", "user.email=sample@example.invalid"];
const COMMIT_ALL = `git add --all && git ${IDENTITY.join(" ")} commit --quiet --message=Sample`;

export interface PiOptions {
  args?: string[];
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  trusted?: boolean | "unsaid";
  model?: string;
  /** Null starts Pi without one. */
  extension?: string | null;
}

/** A scratch home with an agent directory, a Git project and a scripted model. */
export class World {
  readonly root: string;
  readonly cwd: string;
  readonly agentDir: string;
  readonly env: NodeJS.ProcessEnv;
  readonly model = new ScriptedModel();
  readonly #started: Pi[] = [];
  readonly #closingSteps: (() => unknown)[] = [];

  private constructor(root: string) {
    this.root = root;
    this.cwd = join(root, "project");
    this.agentDir = join(root, "agent");
    this.env = { PATH: process.env.PATH, HOME: root, PI_CODING_AGENT_DIR: this.agentDir, PI_OFFLINE: "1" };
  }

  static async create(root = realpathSync(mkdtempSync(join(tmpdir(), "subagents-")))): Promise<World> {
    const world = new World(root);
    await world.model.start();
    const models = ["main", "cheap", "org/coder:7b"].map((id) => ({
      id,
      reasoning: true,
      cost: PRICES,
      contextWindow: 10_000_000,
    }));
    world.write("agent/models.json", {
      providers: { mock: { baseUrl: world.model.url, api: "openai-completions", apiKey: "stored-key", models } },
    });
    world.write("agent/settings.json", { defaultProvider: "mock", defaultModel: "main", retry: { enabled: false } });
    world.createProject();
    return world;
  }

  /** A repository with one commit. It takes one shell, since each start of a program from this large process is slow. */
  createProject(): void {
    this.write("project/README.md", "A sample project.\n");
    this.#shell(`git init --quiet --initial-branch=main && ${COMMIT_ALL}`);
  }

  path(...parts: string[]): string {
    return resolve(this.root, ...parts);
  }

  write(path: string, content: string | Uint8Array | object): string {
    mkdirSync(dirname(this.path(path)), { recursive: true });
    writeFileSync(
      this.path(path),
      typeof content === "string" || content instanceof Uint8Array ? content : JSON.stringify(content),
    );
    return this.path(path);
  }

  read(...parts: string[]): string {
    return readFileSync(this.path(...parts), "utf8");
  }

  remove(path: string): void {
    rmSync(this.path(path), { recursive: true, force: true });
  }

  /** Installs an extension from test/fixtures for every Pi and child in this world. */
  install(fixture: string): string {
    return this.write(`agent/extensions/${fixture}`, readFileSync(join(PACKAGE, "test/fixtures", fixture)));
  }

  git(...args: string[]): string {
    return execFileSync("git", [...IDENTITY, ...args], {
      cwd: this.cwd,
      env: this.env,
      encoding: "utf8",
      stdio: "pipe",
    }).trim();
  }

  commit(): void {
    this.#shell(COMMIT_ALL);
  }

  #shell(script: string): void {
    execSync(script, { cwd: this.cwd, env: this.env, stdio: "pipe" });
  }

  /** Pi's arguments in any mode. */
  piArguments({ args = [], trusted = true, model = "mock/main", extension = PACKAGE }: PiOptions = {}): string[] {
    return [
      PI_CLI,
      "--model",
      model,
      ...(trusted === "unsaid" ? [] : [trusted ? "--approve" : "--no-approve"]),
      ...(extension ? ["-e", extension] : []),
      ...args,
    ];
  }

  async startPi(options: PiOptions = {}): Promise<Pi> {
    const place = { cwd: options.cwd ?? this.cwd, env: { ...this.env, ...options.env } };
    const pi = new Pi([...this.piArguments(options), "--mode", "rpc"], place, this.model);
    this.#started.push(pi);
    await pi.send({ type: "get_state" });
    return pi;
  }

  /** Runs a child of one turn with these options, and resolves to what its model was sent. */
  async childRequest(pi: Pi, options: object = {}): Promise<Request> {
    const script = this.model.script("done");
    const run = await pi.foreground(script, options);
    if (run.state !== "completed") throw new Error(`The run did not complete: ${JSON.stringify(run)}`);
    return script.request();
  }

  /** The steps run in reverse order. */
  beforeClose(step: () => unknown): void {
    this.#closingSteps.unshift(step);
  }

  async close(): Promise<void> {
    for (const step of this.#closingSteps) await step();
    const force = setTimeout(() => this.#started.map((pi) => pi.kill()), 10_000);
    await Promise.all(this.#started.map((pi) => pi.quit()));
    clearTimeout(force);
    this.model.close();
    rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }
}
