import type { WorktreePlan } from "../../config/plan.ts";
import type { Services } from "../../domain/parent.ts";
import { learnKeys } from "../../pi/learn-keys.ts";
import { hasShutDown } from "../../shared/errors.ts";
import type { RunDependencies } from "../run.ts";
import type { TestWorktree } from "../verify/test-worktree.ts";

export type OpenWorktree = Pick<TestWorktree, "run" | "replaceFile" | "close" | "doubts">;

/** The test worktrees that a manager has open, so that none of their commands outlives it. */
export class TestWorktrees {
  readonly #dependencies: RunDependencies;
  readonly #open = new Set<TestWorktree>();
  #isClosed = false;

  constructor(dependencies: RunDependencies) {
    this.#dependencies = dependencies;
  }

  async open(plan: WorktreePlan, services: Services, signal: AbortSignal): Promise<OpenWorktree> {
    const { TestWorktree } = await import("../verify/test-worktree.ts");
    if (this.#isClosed) throw hasShutDown();
    const worktree = new TestWorktree(plan, this.#dependencies, signal);
    this.#open.add(worktree);
    const close = async (): Promise<void> => {
      await worktree.close();
      this.#open.delete(worktree);
    };
    try {
      // The commands may print a key, which must be known by then in order to be masked.
      await learnKeys(this.#dependencies.installation, services.models, []);
      await worktree.prepare(services);
    } catch (error) {
      await close();
      throw error;
    }
    return {
      doubts: worktree.doubts,
      run: (command) => worktree.run(command),
      replaceFile: (path, text) => worktree.replaceFile(path, text),
      close,
    };
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#open].map((worktree) => worktree.close()));
  }
}
