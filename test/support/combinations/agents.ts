// A model that decides from its conversation, as a real one does, and keeps a log of what it was asked and has billed.

import { type Reply, type Request, textOf } from "../model.ts";
import { bash, call, never } from "../steps.ts";
import { PRICES, type World } from "../world.ts";
import type { Scenario } from "./scenario.ts";

export const FOLLOW_UP = "Now rename your file.";
const MOST_TURNS = 40;
const RUN_ID = /[\da-f]{8}-[\da-f-]{27}/g;

interface Turn {
  number: number;
  /** Zero if the request was not answered. */
  cost: number;
}

export class Agents {
  readonly tasks: { name: string; prompt: string }[];
  readonly violations: string[] = [];
  /** Called with each request. If it returns false, the request gets no answer. */
  onRequest: () => boolean = () => true;
  /** By agent, the turns of each conversation that it has had. */
  readonly #conversations = new Map<string, Turn[][]>();
  readonly #world: World;
  readonly #scenario: Scenario;
  #hasFailed = false;

  constructor(world: World, scenario: Scenario, names: string[]) {
    [this.#world, this.#scenario] = [world, scenario];
    this.tasks = names.map((name) => {
      const helper = scenario.delegation && this.#script(`${name}-helper`, undefined);
      return { name, prompt: this.#script(name, helper) };
    });
  }

  /** `lost` is the cost of answers that were asked for again, because a kill came before they were stored. */
  get bill(): { total: number; lost: number; dearest: number } {
    const bill = { total: 0, lost: 0, dearest: 0 };
    for (const turns of [...this.#conversations.values()].flat()) {
      for (const [at, { number, cost }] of turns.entries()) {
        bill.total += cost;
        bill.dearest = Math.max(bill.dearest, cost);
        if (turns[at + 1]?.number === number) bill.lost += cost;
      }
    }
    return bill;
  }

  /** Call it before a retry, which rightly starts a task and its helper afresh. */
  startOver(task: string): void {
    for (const name of [task, `${task}-helper`]) this.#conversations.get(name)?.push([]);
  }

  #script(name: string, helper: string | undefined): string {
    this.#conversations.set(name, [[]]);
    const step = (request: Request): Reply | Promise<Reply> => this.#answer(name, helper, request);
    return this.#world.model.scriptFor(`Be the agent called ${name}.`, ...Array(MOST_TURNS).fill(step)).prompt;
  }

  #answer(name: string, helper: string | undefined, request: Request): Reply | Promise<Reply> {
    const { fallback, fails } = this.#scenario;
    const forbidden = request.tools.filter((tool) => tool === "write" || (tool === "edit" && name.endsWith("helper")));
    if (forbidden.length > 0) this.violations.push(`${name} gained ${forbidden}`);
    if (fallback && request.body.model === "main" && request.turn > 0) return { status: 404, text: "Model not found" };

    const reply = this.#decide(name, helper, request);
    if (fails && !this.#hasFailed && name === this.tasks[0]?.name && reply.text === `${name} is done`) {
      this.#hasFailed = true;
      return { status: 413, text: "Request too large" };
    }
    const turns = this.#conversations.get(name)?.at(-1) as Turn[];
    const turn = { number: request.turn, cost: 0 };
    if (turn.number < (turns.at(-1)?.number ?? 0)) this.violations.push(`${name} repeated its turn ${turn.number}`);
    turns.push(turn);
    if (!this.onRequest()) return never();
    const usage = { input: Math.ceil(JSON.stringify(request.body).length / 4), output: 10 };
    turn.cost = (usage.input * PRICES.input + usage.output * PRICES.output) / 1e6;
    return { ...reply, usage };
  }

  #decide(name: string, helper: string | undefined, { body }: Request): Reply {
    const told = body.messages.filter(({ role }) => role === "user" || role === "tool").map(textOf);
    const has = (text: string): boolean => told.some((message) => message.includes(text));
    if (!has(`wrote ${name}`)) return bash(`echo ${name} > ${name}.txt && echo wrote ${name}`);
    if (helper && !has("has its helper's file")) return this.#delegate(`${name}-helper`, helper, told);
    if (has(FOLLOW_UP) && !has(`renamed ${name}`))
      return bash(`echo ${name} > ${name}.renamed && rm -f ${name}.txt && echo renamed ${name}`);
    return { text: `${name} is done` };
  }

  #delegate(label: string, prompt: string, told: string[]): Reply {
    const { delegation: mode, helperWorktree } = this.#scenario;
    const lastWith = (pattern: RegExp): number => told.findLastIndex((message) => pattern.test(message));
    const idIn = (at: number): string | undefined => told[at]?.match(RUN_ID)?.[0];
    const done = lastWith(/"state": ?"completed"|^Subagent ".*" completed/);
    if (done >= 0) {
      const apply = helperWorktree ? `subagents apply ${idIn(done)}; ` : "";
      return bash(`${apply}test -f ${label}.txt && echo "has its helper's file"`);
    }
    const stopped = lastWith(/^Your subagent .* was interrupted|"state": ?"failed"|^Subagent ".*" failed/);
    if (stopped >= 0) return bash(`subagents continue ${idIn(stopped)} --json`);
    if (lastWith(/"state":"running"/) >= 0) return { text: "I am waiting for my helper." };
    return call("subagents_run", { prompt, label, mode, tools: ["!edit"], worktree: helperWorktree ? "h" : null });
  }
}
