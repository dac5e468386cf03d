import { type Plan, planRun } from "../config/plan.ts";
import { checkSandbox } from "../config/sandbox.ts";
import { requireWorktreeForScope } from "../config/scope.ts";
import type { TaskCheck } from "../domain/options.ts";
import type { Parent } from "../domain/parent.ts";
import type { RunRequest } from "../domain/request.ts";
import type { Installation } from "../pi/installation.ts";
import { type BatchSettings, verificationOf } from "./task.ts";

/**
 * Plans a batch's tasks, once for each set of options. So the settings and roles are read when the input is checked, and
 * a later change to them does not affect this invocation.
 */
export class Planner {
  /** About the settings, roles and models that the tasks use. */
  readonly warnings = new Set<string>();
  usesWorktrees = false;
  readonly cwd: string;
  readonly #plans = new Map<string, Promise<Plan>>();
  readonly #parent: Parent;
  readonly #installation: Installation;
  readonly #settings: BatchSettings;

  constructor(parent: Parent, installation: Installation, settings: BatchSettings) {
    this.cwd = parent.cwd;
    this.#parent = parent;
    this.#installation = installation;
    this.#settings = settings;
  }

  /** Tasks with the same options get the same `session` object, and the same error. */
  async planFor(request: RunRequest, check?: TaskCheck): Promise<Plan> {
    const key = optionsKey(request);
    const planning = this.#plans.get(key) ?? this.#plan(request);
    this.#plans.set(key, planning);
    const plan = await planning;
    const { prompt, label, worktree = plan.request.worktree } = request;
    return {
      ...plan,
      request: { ...plan.request, prompt, label, worktree },
      settings: check?.verify ? { ...plan.settings, verify: check.verify } : plan.settings,
      verification: plan.verification && { ...plan.verification, ...check },
    };
  }

  async #plan(request: RunRequest): Promise<Plan> {
    const settings = this.#settings;
    const overrides = { verification: verificationOf(settings), cap: settings };
    const plan = await planRun(request, this.#parent, this.#installation, overrides);
    requireWorktreeForScope(plan);
    // On a queue, it is each node's sandbox that has to work.
    if (!settings.queue) await checkSandbox(plan.settings.sandbox);
    this.usesWorktrees ||= !!plan.repository;
    for (const warning of plan.warnings) this.warnings.add(warning);
    return plan;
  }
}

/** All of a request that its plan depends on. Most tasks differ only in the rest. */
export function optionsKey({ prompt, label, mode, worktree, ...options }: Partial<RunRequest> = {}): string {
  return JSON.stringify([options, !!worktree]);
}
