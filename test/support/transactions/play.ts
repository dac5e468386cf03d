// Plays a sequence on the stage and on the model, and compares the two after each command.
import { chmodSync } from "node:fs";
import type { ChangeOutcome, Subagents } from "../../../lib/index.ts";
import { cli, killedAt } from "../cli.ts";
import { differences, type File, type Files, readCommit } from "./files.ts";
import * as rules from "./model.ts";
import { CHECKOUTS, type CheckoutName, RUN_NAMES, type RunName, withUsersEdit } from "./project.ts";
import {
  type Apply,
  type Branch,
  type Command,
  type Edit,
  type GitAction,
  type Kill,
  type Step,
  sequenceOf,
  type Undo,
} from "./sequence.ts";
import type { Stage } from "./stage.ts";

export interface Played {
  /** The first promise that was broken, with the steps that led to it. */
  violation?: string;
  /** Such as "undo refused", to show that the sequences reach what they are meant to test. */
  events: string[];
}

/** Advances a model by the command that was just run, and returns where the command's answer departs from it. */
type Check = (model: rules.Model) => string[];

export async function playSeed(stage: Stage, seed: number): Promise<Played> {
  const { violation, events } = await playSteps(stage, await sequenceOf(seed));
  return { violation: violation && `Seed ${seed}: ${violation}`, events };
}

export async function playSteps(stage: Stage, steps: Step[]): Promise<Played> {
  const manager = stage.reset();
  const play = new Play(stage, manager);
  const history: string[] = [];
  try {
    for (const step of steps) {
      history.push(JSON.stringify(step));
      await play.take(step);
    }
    return { events: play.events };
  } catch (error) {
    return { violation: `${error}\nThe steps were:\n${history.join("\n")}`, events: play.events };
  } finally {
    await manager.dispose();
  }
}

class Play {
  readonly events: string[] = [];
  readonly #stage: Stage;
  readonly #manager: Subagents;
  /** A killed command may count as done or as not done. Both models are kept, until a command contradicts one. */
  #models: rules.Model[];
  #unpruned = RUN_NAMES;
  #edits = 0;
  #branches = 0;

  constructor(stage: Stage, manager: Subagents) {
    this.#stage = stage;
    this.#manager = manager;
    const files = { project: stage.files("project"), second: stage.files("second") };
    this.#models = [rules.newModel(files, { project: stage.branch("project"), second: stage.branch("second") })];
  }

  async take(step: Step): Promise<void> {
    switch (step.kind) {
      case "edit":
      case "chmod":
        return this.#edit(step);
      case "stash":
      case "pop":
      case "commit":
      case "switch":
      case "reset":
      case "merge":
        return this.#useGit(step);
      case "kill":
        return this.#kill(step);
      default:
        return this.#command(step);
    }
  }

  #edit({ kind, checkout, path }: Edit): void {
    const number = ++this.#edits;
    const edit = (file: File): File =>
      kind === "edit" ? withUsersEdit(file, number) : { ...file, mode: file.mode & 0o700 };
    const { text, mode } = edit(this.#stage.files(checkout)[path] as File);
    chmodSync(this.#stage.world.write(`${checkout}/${path}`, text), mode);
    for (const { files } of this.#models) files[checkout][path] = edit(files[checkout][path] as File);
  }

  /** Git is not under test, so the model takes the files as git leaves them. */
  #useGit(action: GitAction): void {
    const { checkout } = action;
    const git = (...args: string[]): boolean => this.#stage.tryGit(checkout, ...args);
    const commit = (): boolean => git("add", "--all", "--force") && git("commit", "--message=Mine");
    const reset = (): boolean => git("reset", "--hard") && git("clean", "-fdx");
    switch (action.kind) {
      case "stash":
        git("stash", "--all");
        break;
      case "pop":
        if (git("rev-parse", "--verify", "refs/stash") && !git("stash", "pop")) reset();
        break;
      case "commit":
        commit();
        break;
      case "switch":
        git("switch", "-");
        break;
      case "reset":
        reset();
        break;
      case "merge": {
        const branch = action.branch === "made" ? `made-${this.#branches}` : this.#stage.runs[action.branch].branch;
        commit();
        if (!git("merge", "--no-edit", branch)) reset();
      }
    }
    const branch = this.#stage.branch(checkout);
    const hasCommitted = action.kind === "commit" || action.kind === "merge";
    for (const model of this.#models) {
      model.files[checkout] = this.#stage.files(checkout);
      model.branches[checkout] = branch;
      if (hasCommitted) model.committed[branch] = this.#stage.files(checkout);
    }
  }

  async #kill({ command, file, later, meanwhile, next }: Kill): Promise<void> {
    const runs = this.#stillStored(command.runs);
    const checkout = command.kind === "apply" ? command.checkout : (command.into ?? "project");
    const finished = structuredClone(this.#models);
    // Bringing back a discarded run is no part of the write, so it would not be finished or reversed with it.
    const written = runs.filter((name) => !finished[0]?.runs[name].isDiscarded);
    for (const model of finished) for (const name of written) predict(model, command, name);
    const count = differences(this.#stage.files(checkout), finished[0]?.files[checkout] as Files).length;
    if (count === 0) return this.#command(next);

    const cwd = this.#stage.world.path(checkout);
    const args = [command.kind, ...this.#idsOf(written), "--into", cwd];
    const { signal } = await killedAt(this.#stage.world, args, { cwd, step: file % count, later });
    if (!signal && later === undefined) throw new Error(`It wrote fewer than ${count} files.`);
    this.events.push(`${command.kind} ${signal ? "killed" : "ended before its kill"}`);
    this.#models = signal ? [...this.#models, ...finished] : finished;
    if (meanwhile) await this.take({ ...meanwhile, checkout });
    await this.#command(next.kind === "prune" || this.#stillStored(next.runs).length > 0 ? next : { ...command, runs });
  }

  async #command(command: Command): Promise<void> {
    const check = await this.#run(command);
    const files = { project: this.#stage.files("project"), second: this.#stage.files("second") };
    const statuses = await Promise.all(this.#unpruned.map((name) => this.#statusOf(name)));
    const faults = this.#models.map((model) => [
      ...check(model),
      ...CHECKOUTS.flatMap((name) => differences(model.files[name], files[name]).map((line) => `${name}/${line}`)),
      ...this.#unpruned.flatMap((name, at) => {
        const expected = rules.statusOf(model, name);
        return statuses[at] === expected ? [] : `${name} should show as ${expected}, and shows as ${statuses[at]}`;
      }),
    ]);
    this.#models = this.#models.filter((_, at) => faults[at]?.length === 0);
    if (this.#models.length === 0) throw new Error(faults.map((lines) => lines.join("\n")).join("\nOr else:\n"));
  }

  async #run(command: Command): Promise<Check> {
    if (command.kind === "prune") return this.#prune();
    const runs = this.#stillStored(command.runs);
    if (runs.length === 0) return () => [];
    if (command.kind === "branch") return this.#branch({ ...command, runs });
    const outcomes = await this.#request({ ...command, runs });
    this.events.push(...outcomes.map(({ outcome }) => `${command.kind} ${outcome}`));
    return (model) => runs.flatMap((name, at) => mismatch(name, predict(model, command, name), outcomes[at]));
  }

  #request(command: Exclude<Command, Branch | { kind: "prune" }>): Promise<ChangeOutcome[]> {
    const { world, context } = this.#stage;
    const ids = this.#idsOf(command.runs);
    if (command.kind === "discard") return this.#manager.discard({ ids });
    if (command.kind === "undo") return this.#manager.undo({ ids, into: command.into && world.path(command.into) });
    // The test gives the user's files new times and the same content, as a stash and a pop would.
    const verify = command.isTested ? `touch '${world.path(command.checkout)}'/*.txt` : undefined;
    return this.#manager.apply({ ids, into: this.#into(command.checkout), verify }, context);
  }

  async #branch({ runs, checkout, isNameRefused }: Branch): Promise<Check> {
    const git = (...args: string[]): string => this.#stage.git(checkout, ...args);
    // The name is valid, but git cannot have it beside `main`.
    const branch = isNameRefused ? "main/made" : `made-${++this.#branches}`;
    const head = readCommit(git, "HEAD");
    const request = { ids: this.#idsOf(runs), branch, into: this.#into(checkout) };
    const outcomes = await this.#manager.apply(request, this.#stage.context).catch((error) => {
      if (isNameRefused && error.code === "INVALID_METADATA") return [];
      throw error;
    });
    this.events.push(...outcomes.map(({ outcome }) => `branch ${outcome}`));
    if (isNameRefused)
      return () => outcomes.flatMap((outcome) => mismatch(branch, ["refused", "skipped", "already"], outcome));

    const made = this.#stage.tryGit(checkout, "rev-parse", "--verify", branch) ? readCommit(git, branch) : head;
    return (model) => {
      const expected = { ...head };
      const wrong = runs.flatMap((name, at) =>
        mismatch(name, rules.applyToBranch(model, name, expected), outcomes[at]),
      );
      return [...wrong, ...differences(expected, made).map((line) => `On the branch, ${line}`)];
    };
  }

  /** The library has no `prune`. */
  async #prune(): Promise<Check> {
    const { stdout, stderr, exitCode } = await cli(this.#stage.world, ["prune", "--keep", "0", "--json"]);
    if (exitCode !== 0) throw new Error(`Pruning failed: ${stderr}`);
    const { removed } = JSON.parse(String(stdout));
    const pruned = this.#unpruned.filter((name) => removed.includes(this.#stage.runs[name].id));
    this.#unpruned = this.#unpruned.filter((name) => !pruned.includes(name));
    this.events.push(...pruned.map(() => "prune removed"), ...this.#unpruned.map(() => "prune spared"));
    return (model) => pruned.flatMap((name) => (rules.mayBePruned(model, name) ? [] : `${name} was pruned unapplied`));
  }

  async #statusOf(name: RunName): Promise<ReturnType<typeof rules.statusOf>> {
    const { changes } = await this.#manager.inspect({ id: this.#stage.runs[name].id });
    if (!changes) return "discarded";
    return changes.applied ? "applied" : "unapplied";
  }

  #stillStored(runs: RunName[]): RunName[] {
    return runs.filter((name) => this.#unpruned.includes(name));
  }

  #idsOf(runs: RunName[]): string[] {
    return runs.map((name) => this.#stage.runs[name].id);
  }

  /** The runs were launched in the project, so that needs no `into`. */
  #into(checkout: CheckoutName): string | undefined {
    return checkout === "project" ? undefined : this.#stage.world.path(checkout);
  }
}

function predict(model: rules.Model, command: Apply | Undo | { kind: "discard" }, name: RunName): rules.Allowed {
  if (command.kind === "apply") return rules.apply(model, name, command.checkout);
  return command.kind === "undo" ? rules.undo(model, name, command.into) : rules.discard(model, name);
}

function mismatch(name: string, allowed: rules.Allowed, found: ChangeOutcome | undefined): string[] {
  if (found && allowed.includes(found.outcome)) return [];
  return [`${name} should be ${allowed.join(" or ")}, and is ${found?.outcome}. ${found?.reason ?? ""}`];
}
