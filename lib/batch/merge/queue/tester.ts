import { availableParallelism } from "node:os";
import pLimit from "p-limit";
import { planWorktree, type WorktreePlan } from "../../../config/plan.ts";
import { findRole } from "../../../config/roles/find.ts";
import { strictestSandbox } from "../../../config/sandbox.ts";
import type { VerifyResult } from "../../../domain/changes/verify-result.ts";
import type { Sandbox } from "../../../domain/options.ts";
import type { Parent } from "../../../domain/parent.ts";
import { shownCommand } from "../../../domain/verify-command.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { signatureOf } from "../../../runs/verify/failure-signature.ts";
import { DEFAULT_VERIFY_TIMEOUT_MS } from "../../../runs/verify/verify-limits.ts";
import { messageOf, SubagentError } from "../../../shared/errors.ts";
import { outputTail } from "../../../shared/text/output.ts";
import { oneLine } from "../../../shared/text/plain.ts";
import { clip, plural } from "../../../shared/text/wording.ts";
import { INSTALL_REMEDY } from "../../../worktrees/packages/follow.ts";
import { fetchBack } from "../../../worktrees/save/fetch-back.ts";
import type { ChangedRun, MergeContext } from "../context.ts";
import { type Check, groupsOf } from "./checks.ts";
import type { Candidate, Failure } from "./test-results.ts";
import { parentFor, workFrom } from "./worktree.ts";

const COMMAND_SHOWN = 200;

/** Checks that share a worktree. */
type Suite = [Check, ...Check[]];

/** Runs checks on merged trees, in clean worktrees. It remembers no result. */
export class Tester {
  /** Why a test that passed may have had the wrong dependencies. */
  readonly doubts = new Set<string>();

  /** The merged code includes that of every run, so each run's sandbox holds for the test. */
  readonly #sandbox: Sandbox;
  readonly #context: MergeContext;

  constructor(runs: ChangedRun[], context: MergeContext) {
    this.#sandbox = strictestSandbox(runs.map(({ sandbox }) => sandbox));
    this.#context = context;
  }

  /** Each failure's `trouble` names its command and directory. */
  async failuresOf(candidate: Candidate): Promise<Failure[]> {
    const failures: Failure[] = [];
    try {
      for (const suite of Map.groupBy(candidate.checks, ({ worktreeKey }) => worktreeKey).values())
        failures.push(...(await this.#failuresIn(suite as Suite, candidate)));
    } catch (cause) {
      this.#context.signal.throwIfAborted();
      const code = cause instanceof SubagentError ? cause.code : "WORKTREE_FAILED";
      throw new SubagentError(code, `The merged result could not be tested: ${messageOf(cause)}`, { cause });
    }
    return failures;
  }

  async #failuresIn(suite: Suite, { tree, start, runCount }: Candidate): Promise<Failure[]> {
    const { git, signal, onProgress } = this.#context;
    const state = await this.#stateOfDirectory(suite, tree);
    if (state === "notYetMade") return [];
    if (state === "removed") {
      const result = { trouble: "could not be run, since that directory has been removed", output: "" };
      return suite.map((check) => attributed({ ...result, signature: signatureOf(result) }, check));
    }

    const [first] = suite;
    const manager = await this.#context.manager();
    const parent = await parentFor(first.runs[0], this.#context);
    const plan = await this.#plan(first.runs[0], parent, tree);
    const { base } = await workFrom(this.#context, start);
    await fetchBack(git, [base]);
    const worktree = await manager.openWorktree(plan, parent, signal);
    try {
      const where = first.directory && ` in ${oneLine(first.directory)}/`;
      const others = suite.length > 1 ? `, and ${plural(suite.length - 1, "other check")}` : "";
      const changes = runCount > 0 ? `with the changes of ${plural(runCount, "run")}` : "without the changes";
      onProgress?.(`Testing ${changes}${where}: ${shown(first, 80)}${others}`);
      const results = await pLimit(availableParallelism()).map(suite, async (check) => {
        const { command, variables } = check;
        const timeoutMs = this.#timeLimitOf(check, parent, manager);
        const result = await worktree.run({ command, env: variables, changes: { base, tree }, timeoutMs });
        return result.trouble ? [attributed(result, check)] : [];
      });
      const failures = results.flat();
      if (failures[0] && worktree.doubts.length > 0) {
        const reason = `${worktree.doubts.join(" ")} ${INSTALL_REMEDY} As they are, the command ${failureText(failures[0])}`;
        throw new SubagentError("WORKTREE_FAILED", reason);
      }
      for (const doubt of worktree.doubts) this.doubts.add(doubt);
      return failures;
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
    const worktrees = suite.flatMap(({ runs }) => runs.map(({ checkout: worktree }) => worktree));
    if (await isInAny(worktrees.map(({ base }) => base))) return "removed";
    // If git never held it, it is empty or ignored, and the worktree gets it as the runs' worktrees did.
    return (await isInAny(worktrees.map(({ saved }) => saved))) ? "notYetMade" : "usable";
  }

  async #plan(run: ChangedRun, parent: Parent, tree: string): Promise<WorktreePlan> {
    const { target } = this.#context;
    const manager = await this.#context.manager();
    const repository = { ...target, prefix: run.checkout.prefix };
    const options = { install: this.#context.options.install ?? run.verification?.install, sandbox: this.#sandbox };
    const plan = await planWorktree(repository, parent, manager.installation, options);
    return { ...plan, work: await workFrom(this.#context, tree), isMergedResult: true };
  }

  /** The longest time that any of the check's runs was allowed. */
  #timeLimitOf({ runs }: Check, parent: Parent, manager: Manager): number {
    const { verifyTimeoutMs = DEFAULT_VERIFY_TIMEOUT_MS } = manager.settingsAt(parent);
    const limits = groupsOf(runs, (run) => JSON.stringify([run.role, run.verification?.verifyTimeoutMs])).map(
      ([{ role, verification }]) =>
        verification?.verifyTimeoutMs ?? this.#limitOfRole(role, parent, manager) ?? verifyTimeoutMs,
    );
    return Math.max(...limits);
  }

  /** The role may have been removed since, which is no reason not to test. */
  #limitOfRole(role: string | undefined, parent: Parent, manager: Manager): number | undefined {
    if (!role) return undefined;
    try {
      return findRole(role, { ...parent, agentDir: manager.installation.agentDir }).settings.verifyTimeoutMs;
    } catch {
      return undefined;
    }
  }
}

/** A phrase that can follow "The command". */
export function failureText({ trouble, output }: VerifyResult): string {
  const said = outputTail(output);
  return `${trouble}.${said && ` Its output ended:\n${said}`}`;
}

function attributed(result: VerifyResult, check: Check): Failure {
  const where = check.directory ? `in ${oneLine(check.directory)}/` : "at the top of the checkout";
  return { ...result, check, trouble: `\`${shown(check, COMMAND_SHOWN)}\`, run ${where}, ${result.trouble}` };
}

function shown({ command, variables }: Check, limit: number): string {
  return clip(oneLine(shownCommand(command, variables)), limit);
}
