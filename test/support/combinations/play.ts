// Plays one scenario through the real command, and checks four invariants: the bill is within the cap and equals the
// reported cost, no finished turn is repeated, no edit is lost or misplaced, and no run gains a tool or a directory.

import { setTimeout as sleep } from "node:timers/promises";
import { createSubagentManager, type RunSummary } from "../../../lib/index.ts";
import { cli, jsonLines, resultsIn } from "../cli.ts";
import { Cluster } from "../queue.ts";
import type { Command } from "../warm-cli.ts";
import { POOL_SETTINGS, World } from "../world.ts";
import { Agents, FOLLOW_UP } from "./agents.ts";
import { type Scenario, scenarioOf } from "./scenario.ts";

const CAP = 0.005;
const CAP_MARGIN = 1.08;
const ROUNDING = 1e-9;
const MOST_INVOCATIONS = 8;

/** Resolves to the invariants that were broken, each as a sentence. */
export async function playSeed(seed: number): Promise<string[]> {
  const [scenario, world] = await Promise.all([scenarioOf(seed), World.create()]);
  const cluster = scenario.front === "queue" ? await Cluster.start(world) : undefined;
  try {
    const violations = await new Play(world, scenario, cluster).run().catch((error) => [String(error)]);
    return violations.map((violation) => `Seed ${seed}: ${violation}. ${JSON.stringify(scenario)}`);
  } finally {
    await cluster?.close();
    await world.close();
  }
}

class Play {
  readonly #world: World;
  readonly #scenario: Scenario;
  readonly #cluster: Cluster | undefined;
  readonly #agents: Agents;
  readonly #flags: string[];
  /** By ID, the cost of each top-level run, which is remembered after the run is pruned. */
  readonly #reported = new Map<string, number>();
  readonly #renamed = new Set<string>();
  #node: { worker: Command } | undefined;
  #hasApplied = false;

  constructor(world: World, scenario: Scenario, cluster: Cluster | undefined) {
    [this.#world, this.#scenario, this.#cluster] = [world, scenario, cluster];
    this.#agents = new Agents(world, scenario, scenario.front === "detached" ? ["first"] : ["first", "second"]);
    this.#flags = [
      ...["--tools", "!write"],
      ...(scenario.worktree ? ["--worktree", "tree"] : []),
      ...(scenario.verify ? ["--verify", "test -f README.md"] : []),
    ];
    const fallbackModels = scenario.fallback ? ["mock/cheap"] : [];
    world.write(POOL_SETTINGS, { maxDepth: 2, fallbackModels, idleWorkerMs: 1000 });
  }

  async run(): Promise<string[]> {
    await (this.#scenario.front === "detached" ? this.#runDetached() : this.#runBatch());
    for (const action of this.#scenario.actions) await this.#act(action);
    const unapplied = await this.#unapplied();
    for (const ids of this.#scenario.appliesTogether ? [unapplied] : unapplied.reverse().map((id) => [id]))
      if (ids.length > 0) await this.#apply(ids);
    this.#checkFiles();
    this.#checkBill();
    return this.#agents.violations;
  }

  async #runBatch(): Promise<void> {
    const [world, cluster, agents] = [this.#world, this.#cluster, this.#agents];
    world.write("tasks.jsonl", jsonLines(agents.tasks.map(({ name, prompt }) => ({ key: name, prompt }))));
    const kills = [...this.#scenario.kills];
    let extra = this.#scenario.cap ? ["--max-cost", String(CAP)] : [];
    for (let invocation = 0; invocation < MOST_INVOCATIONS; invocation++) {
      this.#node ??= await cluster?.machine(`node-${invocation}`);
      const flags = [...this.#flags, ...extra];
      const batch = cluster?.batch(...flags) ?? cli(world, ["batch", "../tasks.jsonl", "--out=../out.jsonl", ...flags]);
      const kill = kills.shift();
      const wasKilled = await this.#untilKilled(batch, kill, async () => {
        for (const command of [batch, this.#node?.worker]) command?.kill("SIGKILL");
        await Promise.all([batch, this.#node?.worker]);
        this.#node = undefined;
        await cluster?.expireLeases();
      });
      if (extra.includes("--max-cost")) this.#checkCap();
      // A prune may rightly take the results of a batch that had finished before the kill.
      if (wasKilled && kill?.thenPrunes && !world.read("out.jsonl")) await this.#prune();
      if (wasKilled) continue;
      const { exitCode, stderr } = await batch;
      if (exitCode === 0) return;
      if (exitCode !== 1) throw new Error(stderr);
      const failed = resultsIn(world.read("out.jsonl")).filter(({ error }) => error);
      const isRetry = !failed.some(({ error }) => error?.code === "BUDGET_EXHAUSTED");
      extra = isRetry ? ["--retry-failed"] : [];
      for (const { key, error } of isRetry ? failed : []) {
        if (!error?.message.includes("Request too large")) throw new Error(`${key} failed: ${error?.message}`);
        agents.startOver(String(key));
      }
    }
    throw new Error("the batch never finished");
  }

  async #runDetached(): Promise<void> {
    const kills = [...this.#scenario.kills];
    let launch = ["run", this.#agents.tasks[0]?.prompt as string, "--label=first", ...this.#flags];
    for (let invocation = 0; invocation < MOST_INVOCATIONS; invocation++) {
      const started = this.#succeed(...launch, "--detach");
      const waited = started.then((id) => cli(this.#world, ["wait", id]));
      const kill = kills.shift();
      await this.#untilKilled(waited, kill, async () => {
        const { owner } = JSON.parse(this.#world.read("agent/subagents", await started, "status.json"));
        if (owner) process.kill(owner.pid, "SIGKILL");
      });
      const { exitCode, stdout } = await waited;
      if (exitCode === 0) return;
      if (!/INTERRUPTED|Request too large/.test(stdout)) throw new Error(stdout);
      launch = ["continue", await started];
    }
    throw new Error("the run never finished");
  }

  /** Resolves to whether the kill came before the work had ended. */
  async #untilKilled(
    work: Promise<unknown>,
    kill: Scenario["kills"][number] | undefined,
    carryOut: () => Promise<void>,
  ): Promise<boolean> {
    const due = Promise.withResolvers<boolean>();
    let requests = 0;
    this.#agents.onRequest = () => {
      if (++requests !== kill?.atRequest) return true;
      due.resolve(sleep(kill.afterAnswerMs, true));
      return kill.afterAnswerMs > 0;
    };
    const isDue = await Promise.race([due.promise, work.then(() => false)]);
    if (isDue) await carryOut();
    this.#agents.onRequest = () => true;
    return isDue;
  }

  async #act({ kind, pick }: Scenario["actions"][number]): Promise<void> {
    if (kind === "prune") return this.#prune();
    if (kind === "apply") {
      const ids = await this.#unapplied();
      return ids.length > 0 ? this.#apply([ids[pick % ids.length] as string]) : undefined;
    }
    const newest = new Map((await this.#list()).map((run) => [run.label as string, run]));
    const choices = [...newest].filter(([name, { state }]) => state === "completed" && !this.#renamed.has(name));
    const [name, run] = choices[pick % choices.length] ?? [];
    if (!name || !run) return;
    await this.#succeed("continue", run.id, FOLLOW_UP);
    this.#renamed.add(name);
  }

  async #prune(): Promise<void> {
    await this.#list();
    await this.#succeed("prune", "--keep", "0");
  }

  async #apply(ids: string[]): Promise<void> {
    if (this.#scenario.worktree && !this.#hasApplied && this.#files().length > 0)
      this.#agents.violations.push(`a run wrote ${this.#files()} in the user's directory`);
    this.#hasApplied = true;
    for (const id of this.#scenario.appliesTogether ? [] : ids) if (!(await this.#unapplied()).includes(id)) return;
    await this.#succeed("apply", ...ids);
  }

  async #unapplied(): Promise<string[]> {
    const runs = await this.#list();
    return runs
      .filter(({ state, unapplied, parent }) => state === "completed" && unapplied && !parent)
      .map(({ id }) => id);
  }

  async #list(): Promise<RunSummary[]> {
    const manager = createSubagentManager({ agentDir: this.#world.agentDir });
    const runs = await manager.inspect({}).finally(() => manager.dispose());
    for (const { id, cost = 0, parent } of runs) if (!parent) this.#reported.set(id, cost);
    return runs;
  }

  #files(): string[] {
    return this.#world.git("status", "--porcelain").match(/\S+$/gm)?.sort() ?? [];
  }

  #checkFiles(): void {
    const names = this.#agents.tasks.flatMap(({ name }) =>
      this.#scenario.delegation ? [name, `${name}-helper`] : name,
    );
    const expected = names.map((name) => `${name}.${this.#renamed.has(name) ? "renamed" : "txt"}`).sort();
    if (`${this.#files()}` !== `${expected}`)
      this.#agents.violations.push(`the files are ${this.#files()}, and should be ${expected}`);
  }

  #checkCap(): void {
    const { total, lost, dearest } = this.#agents.bill;
    if (total - lost > Math.max(CAP * CAP_MARGIN, CAP + dearest))
      this.#agents.violations.push(`$${total} was billed under a cap of $${CAP}`);
  }

  #checkBill(): void {
    const { total, lost } = this.#agents.bill;
    const reported = [...this.#reported.values()].reduce((sum, cost) => sum + cost, 0);
    if (reported > total + ROUNDING || reported < total - lost - ROUNDING)
      this.#agents.violations.push(`$${total} was billed, $${lost} of it lost in kills, and $${reported} was reported`);
  }

  async #succeed(...args: string[]): Promise<string> {
    const { exitCode, stdout, stderr } = await cli(this.#world, args);
    if (exitCode !== 0) throw new Error(`subagents ${args.join(" ")} exited with ${exitCode}: ${stdout} ${stderr}`);
    return stdout;
  }
}
