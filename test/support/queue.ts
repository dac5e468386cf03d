// A real Valkey on loopback, and workers that share nothing with the world but it and the model.

import { once } from "node:events";
import { existsSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import type { Readable } from "node:stream";
import { execa } from "execa";
import { Redis } from "ioredis";
import { ignore } from "../../lib/shared/errors.ts";
import { cli, coldCli } from "./cli.ts";
import { findProgram } from "./programs.ts";
import type { Command } from "./warm-cli.ts";
import type { World } from "./world.ts";

export async function freePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

/** Resolves when the stream has said this, and rejects if it ends first. */
export function said(stream: Readable, text: string): Promise<void> {
  let heard = "";
  return new Promise((resolve, reject) => {
    stream.on("data", (chunk) => {
      heard += chunk;
      if (heard.includes(text)) resolve();
    });
    stream.on("end", () => reject(new Error(`It never said "${text}":\n${heard}`)));
  });
}

interface ClusterOptions {
  password?: string;
  /** For the server. */
  flags?: string[];
  /** What runs the nodes and batches. */
  run?: typeof cli;
}

const BATCH = ["batch", "../tasks.jsonl", "--out", "../out.jsonl"];
const CLOSING_MS = 3000;

export class Cluster {
  readonly world: World;
  readonly port: number;
  readonly url: string;
  readonly redis: Redis;
  readonly #run: typeof cli;
  readonly #flags: string[];
  readonly #commands: Command[] = [];
  #server: Command | undefined;

  static async start(world: World, options: ClusterOptions = {}): Promise<Cluster> {
    const cluster = new Cluster(world, await freePort(), options);
    await cluster.startServer();
    return cluster;
  }

  private constructor(world: World, port: number, { password = "", flags = [], run = cli }: ClusterOptions) {
    this.#run = run;
    this.world = world;
    this.port = port;
    this.url = `redis://${password && `:${encodeURIComponent(password)}@`}127.0.0.1:${port}`;
    this.#flags = [...(password ? ["--requirepass", password] : []), ...flags];
    this.redis = new Redis(this.url, { lazyConnect: true, maxRetriesPerRequest: null }).on("error", ignore);
  }

  /** With the data that it had before, if any. */
  async startServer(): Promise<void> {
    const place = ["--port", `${this.port}`, "--bind", "127.0.0.1", "--dir", this.world.root];
    const flags = [...place, "--appendonly", "yes", "--save", "", ...this.#flags];
    this.#server = execa(await findProgram("valkey-server"), flags, { reject: false }) as Command;
    await said(this.#server.stdout, "Ready to accept");
  }

  /** It keeps its connections, and answers none. */
  freezeServer(): void {
    this.#server?.kill("SIGSTOP");
  }

  async killServer(): Promise<void> {
    this.#server?.kill("SIGKILL");
    await this.#server;
  }

  /** Gives a machine a home, a key and a clone of the project as it is now, unless it has them. */
  furnish(name: string): void {
    const { world } = this;
    if (existsSync(world.path(name))) return;
    world.write(`${name}/agent/models.json`, world.read("agent/models.json").replace("stored-key", `key-of-${name}`));
    world.write(`${name}/agent/settings.json`, world.read("agent/settings.json"));
    world.git("clone", "--quiet", "--no-local", ".", world.path(name, "project"));
  }

  envOf(name: string): NodeJS.ProcessEnv {
    return { ...this.world.env, HOME: this.world.path(name), PI_CODING_AGENT_DIR: this.world.path(name, "agent") };
  }

  /** Resolves once it listens. The process is in an object, since it is itself a promise. */
  async machine(name: string, flags: string[] = [], env: NodeJS.ProcessEnv = {}): Promise<{ worker: Command }> {
    this.furnish(name);
    const place = {
      cwd: this.world.path(name, "project"),
      env: { ...this.envOf(name), SUBAGENTS_QUEUE: this.url, ...env },
    };
    const worker = this.#track(this.#run(this.world, ["worker", ...flags], place));
    await said(worker.stderr, "Listening");
    return { worker };
  }

  batch(...flags: string[]): Command {
    return this.#track(this.#run(this.world, [...BATCH, "--queue", this.url, ...flags]));
  }

  /** The same in a process of its own, which costs less than to replace a warm one. */
  batchToKill(...flags: string[]): Command {
    return this.#track(coldCli(this.world, [...BATCH, "--queue", this.url, ...flags]));
  }

  /** What waiting for a silent machine's leases to run out would come to. */
  async expireLeases(): Promise<void> {
    for (const pattern of ["subagents:*:lock", "*:stalled-check"])
      for (const key of await this.redis.keys(pattern)) await this.redis.del(key);
  }

  async close(): Promise<void> {
    // A command that ends by itself leaves its process warm for the next test.
    const signalAll = (signal: NodeJS.Signals): unknown => this.#commands.map((command) => command.kill(signal));
    signalAll("SIGTERM");
    const force = setTimeout(signalAll, CLOSING_MS, "SIGKILL");
    await Promise.all(this.#commands);
    clearTimeout(force);
    await this.killServer();
    this.redis.disconnect();
  }

  #track(command: Command): Command {
    this.#commands.push(command);
    return command;
  }
}
