import { randomUUID } from "node:crypto";
import { mkdir, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Worktree } from "../domain/changes/worktree.ts";
import type { Owner } from "../domain/owner.ts";
import { after } from "../shared/async.ts";
import { ignore } from "../shared/errors.ts";
import { removeRepository } from "./create/own-repository.ts";
import { runFileTask } from "./ignored/client.ts";
import { SLOT_PREFIX, type Slot, slotPaths, worktreesFolder } from "./slot.ts";

/** The minimum idle time, whatever the setting, so that a batch's next task can reuse the last task's worktree. */
const SHORTEST_IDLE_MS = 2000;

interface PooledSlot {
  slot: Slot;
  /** Only a run with the same key can use the slot. */
  key: string;
  idleMs: number;
  /** The branch of the run that uses the slot, or used it last. */
  holder: string;
}

/** A manager's worktrees. A released worktree is kept for the next run, since a reset is far cheaper than a new one. */
export class WorktreePool {
  readonly #directory: string;
  readonly #owner: Owner;
  /** By the slot's path. */
  readonly #inUse = new Map<string, PooledSlot>();
  /** The idle slots, each with the function that cancels its scheduled removal. */
  readonly #idle = new Map<PooledSlot, () => void>();
  readonly #removals = new Set<Promise<unknown>>();

  constructor(storageDir: string, owner: Owner) {
    this.#directory = worktreesFolder(storageDir);
    this.#owner = owner;
  }

  /** Takes an idle slot with this key, or makes one. `holder` is the run's branch. */
  async acquire(key: string, idleMs: number, holder: string): Promise<Slot> {
    const idle = [...this.#idle.keys()].findLast((entry) => entry.key === key);
    if (idle) this.#leaveIdle(idle);
    const slot = idle?.slot ?? (await this.#createSlot());
    this.#inUse.set(slot.path, { slot, key, idleMs, holder });
    await writeFile(slotPaths(slot.path).holder, holder);
    return slot;
  }

  /** Sets a saved worktree's files aside in its slot, without its repository. Resolves to whether that worked. */
  async release(worktree: Worktree): Promise<boolean> {
    const entry = this.#heldBy(worktree);
    if (!entry) return false;
    try {
      await removeRepository(worktree.path);
      await rename(worktree.path, slotPaths(entry.slot.path).idle);
    } catch {
      // The work is saved, so whatever the cause, the caller can remove the worktree instead.
      return false;
    }
    entry.slot.isReused = true;
    this.#inUse.delete(entry.slot.path);
    const expire = (): void => {
      this.#leaveIdle(entry);
      this.#remove(entry.slot.path);
    };
    this.#idle.set(entry, after(Math.max(entry.idleMs, SHORTEST_IDLE_MS), expire, { isReferenced: false }));
    return true;
  }

  /** Removes the slot of a worktree that was removed instead of released. */
  discard(worktree: Worktree): void {
    const entry = this.#heldBy(worktree);
    if (!entry) return;
    this.#inUse.delete(entry.slot.path);
    this.#remove(entry.slot.path);
  }

  /** Removes the idle worktrees. A slot whose worktree had to be kept is left for `removeAbandonedSlots`. */
  async close(): Promise<void> {
    for (const entry of this.#idle.keys()) {
      this.#leaveIdle(entry);
      this.#remove(entry.slot.path);
    }
    await Promise.all(this.#removals);
  }

  #heldBy({ slot = "", branch }: Worktree): PooledSlot | undefined {
    const entry = this.#inUse.get(slot);
    return entry?.holder === branch ? entry : undefined;
  }

  async #createSlot(): Promise<Slot> {
    // The name is short because the path appears in scripts' shebang lines, whose length is limited.
    const path = join(this.#directory, SLOT_PREFIX + randomUUID().slice(0, 13));
    await mkdir(path, { recursive: true, mode: 0o700 });
    await writeFile(slotPaths(path).owner, JSON.stringify(this.#owner));
    return { path, isReused: false };
  }

  #leaveIdle(entry: PooledSlot): void {
    this.#idle.get(entry)?.();
    this.#idle.delete(entry);
  }

  #remove(slot: string): void {
    // Whatever is left of the slot, `removeAbandonedSlots` removes once this manager has ended.
    const removal: Promise<unknown> = runFileTask("removeSlot", slot)
      .catch(ignore)
      .finally(() => this.#removals.delete(removal));
    this.#removals.add(removal);
  }
}
