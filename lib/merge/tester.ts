import { planWorktree, type WorktreePlan } from "../config/plan.ts";
import { findRole } from "../config/roles/find.ts";
import { strictestSandbox } from "../config/sandbox.ts";
import type { Baseline } from "../domain/baseline.ts";
import type { Sandbox } from "../domain/options.ts";
import type { Parent } from "../domain/parent.ts";
import { signatureOf } from "../runs/failure-signature.ts";
import { DEFAULT_VERIFY_TIMEOUT_MS } from "../runs/verify-limits.ts";
import { messageOf, SubagentError } from "../shared/errors.ts";
import { oneLine, plain } from "../text/plain.ts";
import { clip, plural } from "../text/wording.ts";
import { INSTALL_REMEDY } from "../worktrees/packages/follow.ts";
import type { ChangedRun, MergeContext } from "./context.ts";
import { parentFor, workFrom } from "./worktree.ts";

const OUTPUT_SHOWN = 2000;
const COMMAND_SHOWN = 200;

type Runs = [ChangedRun, ...ChangedRun[]];

/** A command in a directory, and the runs that must pass it. */
interface Check {
  command: string;
  /** From the top of the checkout, which is "". */
  directory: string;
  runs: Runs;
}

/** Checks that share a worktree, because their runs had the same directory and the same install command. */
type Suite = [Check, ...Check[]];

/** Runs the verify commands on merged trees, in clean worktrees. It remembers no result. */
export class Tester {
  /** Every command, whatever its directory, as one line of shell. */
  readonly command: string;
  /** Why a test that passed may have had the wrong dependencies. */
  readonly doubts = new Set<string>();

  readonly #suites: Suite[];
  /** The merged code includes that of every run, so each run's sandbox holds for the test. */
  readonly #sandbox: Sandbox;
  readonly #context: MergeContext;

  /** Undefined if there is no command to run. */
  static for(runs: ChangedRun[], context: MergeContext): Tester | undefined {
    const { verify, install } = context.options;
    const commandOf = (run: ChangedRun): string => verify || run.verifiedBy || "";
    const tested = verify === false ? [] : runs.filter(commandOf);
    if (tested.length === 0) return undefined;
    const checkOf = (runs: Runs): Check => ({ command: commandOf(runs[0]), directory: directoryOf(runs[0]), runs });
    const suites = groupsOf(tested, (run) =>
      JSON.stringify([directoryOf(run), install ?? run.verification?.install]),
    ).map((group) => groupsOf(group, commandOf).map(checkOf) as Suite);
    return new Tester(suites, strictestSandbox(runs.map(({ sandbox }) => sandbox)), context);
  }

  private constructor(suites: Suite[], sandbox: Sandbox, context: MergeContext) {
    this.command = joined(suites.flat());
    this.#suites = suites;
    this.#sandbox = sandbox;
    this.#context = context;
  }

  /** What a repair of this run must pass: the commands of its own directory, if that has any. */
  commandFor(run: ChangedRun): string | undefined {
    return joined(this.#suites.flat().filter(({ directory }) => directory === directoryOf(run))) || undefined;
  }

  /** The first failure, whose `trouble` names its command and directory. Undefined if the tree passes. */
  async failureOf(tree: string, runCount: number): Promise<Baseline | undefined> {
    for (const suite of this.#suites) {
      const failure = await this.#failureIn(suite, tree, runCount).catch((cause) => {
        this.#context.signal.throwIfAborted();
        const code = cause instanceof SubagentError ? cause.code : "WORKTREE_FAILED";
        throw new SubagentError(code, `The merged result could not be tested: ${messageOf(cause)}`, { cause });
      });
      if (failure) return failure;
    }
    return undefined;
  }

  async #failureIn(suite: Suite, tree: string, runCount: number): Promise<Baseline | undefined> {
    const { manager, signal, onProgress } = this.#context;
    const state = await this.#stateOfDirectory(suite, tree);
    if (state === "notYetMade") return undefined;
    if (state === "removed") {
      const result = { trouble: "could not be run, since that directory has been removed", output: "" };
      return attributed({ ...result, signature: signatureOf(result) }, suite[0]);
    }

    const [run] = suite[0].runs;
    const parent = await parentFor(run, this.#context);
    const plan = await this.#plan(run, parent, tree);
    const worktree = await manager.openWorktree(plan, parent, signal);
    try {
      for (const check of suite) {
        const { command, directory } = check;
        const place = directory && ` in ${oneLine(directory)}/`;
        onProgress?.(`Testing with the changes of ${plural(runCount, "run")}${place}: ${clip(oneLine(command), 80)}`);
        const result = await worktree.run({ command, timeoutMs: this.#timeLimitOf(check, parent) });
        if (!result.trouble) continue;
        const failure = attributed(result, check);
        if (worktree.doubts.length === 0) return failure;
        const reason = `${worktree.doubts.join(" ")} ${INSTALL_REMEDY} As they are, the command ${failureText(failure)}`;
        throw new SubagentError("WORKTREE_FAILED", reason);
      }
      for (const doubt of worktree.doubts) this.doubts.add(doubt);
      return undefined;
    } finally {
      await worktree.close();
    }
  }

  /**
   * A tree may lack a directory because the runs that make it are not in that tree, which leaves nothing to test there.
   * One that the runs started from has been removed, and that must not pass for want of a test.
   */
  async #stateOfDirectory(suite: Suite, tree: string): Promise<"usable" | "notYetMade" | "removed"> {
    const { directory } = suite[0];
    const isInAny = async (trees: string[]): Promise<boolean> => {
      const input = [...new Set(trees)].map((name) => `${name}:${directory}\n`).join("");
      const types = await this.#context.git.run(["cat-file", "--batch-check=%(objecttype)"], { input });
      return types.split("\n").includes("tree");
    };
    if (!directory || (await isInAny([tree]))) return "usable";
    const checkouts = suite.flatMap(({ runs }) => runs.map(({ checkout }) => checkout));
    if (await isInAny(checkouts.map(({ base }) => base))) return "removed";
    // If git never held it, it is empty or ignored, and the worktree gets it as the runs' worktrees did.
    return (await isInAny(checkouts.map(({ saved }) => saved))) ? "notYetMade" : "usable";
  }

  async #plan(run: ChangedRun, parent: Parent, tree: string): Promise<WorktreePlan> {
    const { manager, target } = this.#context;
    const repository = { ...target, prefix: run.checkout.prefix };
    const options = { install: this.#context.options.install ?? run.verification?.install, sandbox: this.#sandbox };
    const plan = await planWorktree(repository, parent, manager.installation, options);
    return { ...plan, work: await workFrom(this.#context, tree), isMergedResult: true };
  }

  /** The longest time that any of the check's runs was allowed. */
  #timeLimitOf({ runs }: Check, parent: Parent): number {
    const { verifyTimeoutMs = DEFAULT_VERIFY_TIMEOUT_MS } = this.#context.manager.settingsAt(parent);
    const limits = groupsOf(runs, (run) => JSON.stringify([run.role, run.verification?.verifyTimeoutMs])).map(
      ([{ role, verification }]) => verification?.verifyTimeoutMs ?? this.#limitOfRole(role, parent) ?? verifyTimeoutMs,
    );
    return Math.max(...limits);
  }

  /** The role may have been removed since, which is no reason not to test. */
  #limitOfRole(role: string | undefined, parent: Parent): number | undefined {
    if (!role) return undefined;
    try {
      return findRole(role, { ...parent, agentDir: this.#context.manager.installation.agentDir }).settings
        .verifyTimeoutMs;
    } catch {
      return undefined;
    }
  }
}

/** A phrase that can follow "The command". */
export function failureText({ trouble, output }: Baseline): string {
  const said = plain(output).trim().slice(-OUTPUT_SHOWN).toWellFormed();
  return `${trouble}.${said && ` Its output ended:\n${said}`}`;
}

function attributed(failure: Baseline, { command, directory }: Check): Baseline {
  const place = directory ? `in ${oneLine(directory)}/` : "at the top of the checkout";
  return { ...failure, trouble: `\`${clip(oneLine(command), COMMAND_SHOWN)}\`, run ${place}, ${failure.trouble}` };
}

function directoryOf({ checkout }: ChangedRun): string {
  return checkout.prefix.replace(/\/$/, "");
}

function groupsOf(runs: ChangedRun[], keyOf: (run: ChangedRun) => string): Runs[] {
  return [...Map.groupBy(runs, keyOf).values()] as Runs[];
}

function joined(checks: Check[]): string {
  const commands = [...new Set(checks.map(({ command }) => command))];
  return commands.length > 1 ? commands.map((command) => `(${command}\n)`).join(" && ") : (commands[0] ?? "");
}
