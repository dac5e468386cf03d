import type { VerifyVariables } from "../../../domain/options.ts";
import type { ChangedRun, MergeOptions } from "../context.ts";

const CHANGE_VARIABLE = /PI_SUBAGENT_(CHANGED|BASE)/;

type Runs = [ChangedRun, ...ChangedRun[]];

export interface Command {
  command: string;
  /** The values from a task's row. */
  variables: VerifyVariables;
  /** From the top of the checkout, which is "". */
  directory: string;
}

/** A command, and the runs that must pass it. */
export interface Check extends Command {
  /** Checks with the same key can share a worktree, since their runs had the same directory and install command. */
  worktreeKey: string;
  runs: Runs;
}

/** Says which checks a tree must pass. Runs with the same command, values and directory share one check. */
export class Checks {
  readonly #ofRun = new Map<string, Check>();
  /** Whether the caller gave one command for all the runs. */
  readonly #isGiven: boolean;
  /** The checks of the tree with no run merged. */
  readonly #ofStart: Check[];

  /** `applied` are runs whose changes the starting tree has already. */
  constructor(due: ChangedRun[], applied: ChangedRun[], { verify, install }: Pick<MergeOptions, "verify" | "install">) {
    this.#isGiven = !!verify;
    const commandOf = (run: ChangedRun): Command =>
      verify ? { command: verify, variables: {}, directory: directoryOf(run) } : ownCommandOf(run);
    const worktreeKeyOf = (run: ChangedRun): string =>
      JSON.stringify([directoryOf(run), install ?? run.verification?.install]);
    const candidates = verify ? due : [...due, ...applied];
    const tested = verify === false ? [] : candidates.filter((run) => commandOf(run).command);
    for (const runs of groupsOf(tested, (run) => JSON.stringify([commandOf(run), worktreeKeyOf(run)]))) {
      const check = { ...commandOf(runs[0]), worktreeKey: worktreeKeyOf(runs[0]), runs };
      for (const { id } of runs) this.#ofRun.set(id, check);
    }
    const checks = this.ownedBy(due);
    const isShared = checks.every((check) => check.command === checks[0]?.command && !isAboutTask(check));
    this.#ofStart = isShared ? checks : [];
  }

  /** The checks that these runs were given, each once. */
  ownedBy(runs: ChangedRun[]): Check[] {
    return [...new Set(runs.flatMap(({ id }) => this.#ofRun.get(id) ?? []))];
  }

  /**
   * The checks of a tree with these runs merged. A task's own check may be red without that task, so the tree with none
   * is held only to a command that all of them share.
   */
  ofTreeWith(merged: ChangedRun[]): Check[] {
    if (merged.length === 0) return this.#ofStart;
    return this.#isGiven ? [...new Set(this.#ofRun.values())] : this.ownedBy(merged);
  }

  /** What any repair of the run must pass. A check of its own row holds even when apply was given another command. */
  ofRepair(run: ChangedRun): Command[] {
    const own = ownCommandOf(run);
    return [...(this.#isGiven && hasRowValues(own) ? [own] : []), ...this.ownedBy([run])];
  }
}

export function directoryOf({ checkout: worktree }: ChangedRun): string {
  return worktree.prefix.replace(/\/$/, "");
}

export function groupsOf(runs: ChangedRun[], keyOf: (run: ChangedRun) => string): Runs[] {
  return [...Map.groupBy(runs, keyOf).values()] as Runs[];
}

function ownCommandOf(run: ChangedRun): Command {
  const variables = run.verification?.verifyVariables ?? {};
  return { command: run.verifiedBy ?? "", variables, directory: directoryOf(run) };
}

function isAboutTask(check: Command): boolean {
  return hasRowValues(check) || CHANGE_VARIABLE.test(check.command);
}

function hasRowValues({ variables }: Command): boolean {
  return Object.keys(variables).length > 0;
}
