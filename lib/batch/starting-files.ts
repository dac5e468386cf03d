import type { Repository, SavedWork } from "../domain/changes/worktree.ts";
import { sharedGit } from "../git/git.ts";
import { snapshotOf } from "../worktrees/create/start.ts";
import { headBelow } from "../worktrees/own-commits.ts";

/** The user's files as an invocation first saw them. All its worktrees start from these, whatever the user does next. */
export class StartingFiles {
  readonly #storageDir: string;
  /** Keeps git from collecting a snapshot of uncommitted work, which no branch holds. */
  readonly #ref: string;
  readonly #taken = new Map<string, Promise<SavedWork>>();
  readonly #pinnedIn: Repository[] = [];

  constructor(batchId: string, storageDir: string) {
    this.#storageDir = storageDir;
    this.#ref = `refs/subagents/batches/${batchId}`;
  }

  of(repository: Repository): Promise<SavedWork> {
    const taken = this.#taken.get(repository.root) ?? this.#take(repository);
    this.#taken.set(repository.root, taken);
    return taken;
  }

  async release(): Promise<void> {
    // A snapshot that failed has pinned nothing, and its task has thrown the error.
    await Promise.allSettled(this.#taken.values());
    for (const repository of this.#pinnedIn.splice(0)) await sharedGit(repository).updateRefs([[this.#ref, undefined]]);
  }

  async #take(repository: Repository): Promise<SavedWork> {
    const git = sharedGit(repository);
    const base = await snapshotOf(repository.root, this.#storageDir);
    await git.updateRefs([[this.#ref, base]]);
    this.#pinnedIn.push(repository);
    return { branch: `subagent-${base}`, base, head: await headBelow(git, base) };
  }
}
