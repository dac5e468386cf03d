import * as v from "valibot";
import { type Plan, planRun } from "../config/plan.ts";
import { findRole } from "../config/roles/find.ts";
import { strictestSandbox } from "../config/sandbox.ts";
import { Baseline } from "../domain/baseline.ts";
import type { Sandbox } from "../domain/options.ts";
import type { Parent } from "../domain/parent.ts";
import { removeInterruptedVerifies, runVerifyOnly } from "../runs/verify-only.ts";
import { SubagentError } from "../shared/errors.ts";
import { oneLine, plain } from "../text/plain.ts";
import { clip, plural } from "../text/wording.ts";
import type { ChangedRun, MergeContext } from "./context.ts";
import { parentFor, workFrom } from "./worktree.ts";

const OUTPUT_SHOWN = 2000;

/** A session needs a model, although this one never asks it. So a machine that has none can still test. */
const NO_MODEL = { id: "none", provider: "none", api: "none", input: ["text"] } as NonNullable<Parent["model"]>;

/** Runs the verify command on merged trees, each in a pooled worktree. */
export class Tester {
  readonly command: string;

  readonly #context: MergeContext;
  /** The run whose directory and options the command gets. */
  readonly #example: ChangedRun;
  /** The merged code includes that of every run, so each run's sandbox holds for the test. */
  readonly #sandbox: Sandbox;
  #planning: Promise<{ plan: Plan; parent: Parent }> | undefined;

  /** Undefined if there is no command to run. Runs with different commands must pass them all. */
  static for(runs: ChangedRun[], context: MergeContext): Tester | undefined {
    const { verify } = context.options;
    const commands =
      verify === false ? [] : verify ? [verify] : [...new Set(runs.flatMap(({ verifiedBy }) => verifiedBy ?? []))];
    const example = runs.find(({ verifiedBy }) => verifiedBy) ?? runs[0];
    const command = commands.length > 1 ? commands.map((it) => `(${it}\n)`).join(" && ") : commands[0];
    return command && example
      ? new Tester(command, example, strictestSandbox(runs.map(({ sandbox }) => sandbox)), context)
      : undefined;
  }

  private constructor(command: string, example: ChangedRun, sandbox: Sandbox, context: MergeContext) {
    [this.command, this.#example, this.#sandbox, this.#context] = [command, example, sandbox, context];
  }

  /** Undefined if the tree passes. */
  async failureOf(tree: string, runCount: number): Promise<Baseline | undefined> {
    this.#context.onProgress?.(
      `Testing with the changes of ${plural(runCount, "run")}: ${clip(oneLine(this.command), 80)}`,
    );
    const result = await this.#run(tree);
    return result.trouble ? result : undefined;
  }

  async #run(tree: string): Promise<Baseline> {
    const { manager, signal } = this.#context;
    this.#planning ??= this.#plan();
    const { plan, parent } = await this.#planning;
    const from = { record: {}, work: await workFrom(this.#context, tree) };

    const { state, value, error } = await runVerifyOnly(manager, { ...plan, from }, parent, signal);
    signal.throwIfAborted();
    if (state === "completed") return v.parse(Baseline, value);
    throw new SubagentError(
      "WORKTREE_FAILED",
      `The merged result could not be tested: ${error?.message ?? "the test was stopped"}`,
    );
  }

  async #plan(): Promise<{ plan: Plan; parent: Parent }> {
    const [{ manager, target }, run] = [this.#context, this.#example];
    const [caller] = await Promise.all([parentFor(run, this.#context), removeInterruptedVerifies(manager)]);
    const parent = { ...caller, model: caller.model ?? NO_MODEL };
    const request = {
      prompt: "",
      label: "verify the merged result",
      extensions: ["!*"],
      skills: ["!*"],
      contextFiles: [],
    };
    const verification = {
      ...this.#limitOfRole(parent),
      ...run.verification,
      verify: this.command,
      sandbox: this.#sandbox,
    };
    const plan = await planRun({ ...request, worktree: "merged" }, parent, manager.installation, { verification });
    return { plan: { ...plan, repository: { ...target, prefix: run.checkout.prefix } }, parent };
  }

  /** The role may have been removed since, which is no reason not to test. */
  #limitOfRole(parent: Parent): { verifyTimeoutMs?: number } {
    try {
      const { agentDir } = this.#context.manager.installation;
      const { verifyTimeoutMs } = findRole(this.#example.role ?? "", { ...parent, agentDir }).settings;
      return verifyTimeoutMs ? { verifyTimeoutMs } : {};
    } catch {
      return {};
    }
  }
}

/** A phrase that can follow "The command". */
export function failureText({ trouble, output }: Baseline): string {
  const said = plain(output).trim().slice(-OUTPUT_SHOWN).toWellFormed();
  return `${trouble}.${said && ` Its output ended:\n${said}`}`;
}
