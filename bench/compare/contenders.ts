import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import type { Call } from "../../test/support/model.ts";
import type { Pi } from "../../test/support/pi.ts";
import { processesOf } from "../../test/support/processes.ts";
import { PACKAGE, type PiOptions, POOL_SETTINGS, SETTINGS, World } from "../../test/support/world.ts";

export const PEERS = join(PACKAGE, ".cache/peers");
const PEER_PACKAGES = ["@tintinweb/pi-subagents@0.19.0", "pi-subagents@0.88.1", "gpt-tokenizer@4.1.2"];

export interface Contender {
  name: string;
  extension: string;
  /** Lifts its own limits, so that sixteen runs really go at once. */
  configure(world: World): void;
  launch(prompt: string, mode: "foreground" | "background"): Call;
}

function ours(name: string, settings: object): Contender {
  return {
    name,
    extension: PACKAGE,
    configure(world) {
      world.write(SETTINGS, { concurrency: 16 });
      world.write(POOL_SETTINGS, settings);
    },
    launch: (prompt, mode) => ["subagents_run", { prompt, mode }],
  };
}

export const THREAD = ours("thread", { worker: "thread" });
export const SHARED = ours("shared thread", { worker: "thread", runsPerWorker: 16 });
export const PROCESS = ours("process", { worker: "process" });

export const IN_PROCESS_PEER: Contender = {
  name: "in-process peer",
  extension: join(PEERS, "node_modules/@tintinweb/pi-subagents"),
  configure: (world) =>
    world.write("agent/subagents.json", { maxConcurrent: 64, maxConcurrentForeground: 0, defaultJoinMode: "async" }),
  launch: (prompt, mode) => [
    "Agent",
    { subagent_type: "general-purpose", description: "bench", prompt, run_in_background: mode === "background" },
  ],
};

export const PROCESS_PEER: Contender = {
  name: "process peer",
  extension: join(PEERS, "node_modules/pi-subagents"),
  configure(world) {
    world.write("agent/extensions/subagent/config.json", {
      toolActivation: "eager",
      globalConcurrencyLimit: 64,
      maxSubagentSpawnsPerRun: 256,
    });
    world.write("agent/agents/plain.md", "---\nname: plain\ndescription: Does the task\n---\nDo the task.\n");
  },
  // Only its background runs get a process, and isolation is what it is here for.
  launch: (task) => ["subagent", { agent: "plain", task, async: true }],
};

export const CONTENDERS = [THREAD, SHARED, PROCESS, IN_PROCESS_PEER, PROCESS_PEER];

export async function installPeers(): Promise<void> {
  if (PEER_PACKAGES.every((name) => existsSync(join(PEERS, "node_modules", name.replace(/@[\d.]+$/, ""))))) return;
  mkdirSync(PEERS, { recursive: true });
  await execa(
    "npm",
    ["install", "--prefix", PEERS, "--legacy-peer-deps", "--no-audit", "--no-fund", ...PEER_PACKAGES],
    { stdio: "inherit" },
  );
}

export interface Arena {
  world: World;
  contender: Contender;
  /** A Pi with the contender, which has had one turn, as any Pi has before it delegates. */
  start(options?: PiOptions): Promise<Pi>;
}

/** Runs the work in a world of the contender's own, and then ends every process that was started there. */
export async function inArena<T>(contender: Contender, work: (arena: Arena) => Promise<T>): Promise<T> {
  const world = await World.create();
  contender.configure(world);
  world.install("faults.js");
  const start = async (options: PiOptions = {}): Promise<Pi> => {
    const pi = await world.startPi({ extension: contender.extension, ...options });
    await pi.calls([["read", { path: "README.md" }]]);
    return pi;
  };
  try {
    return await work({ world, contender, start });
  } finally {
    for (let left = processesOf(world); left.length > 0; left = processesOf(world)) {
      await execa("kill", ["-KILL", ...left.map(String)], { reject: false, shell: true });
      await sleep(50);
    }
    await world.close();
  }
}
