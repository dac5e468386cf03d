import { invalid } from "../../shared/input/issues.ts";
import type { StoredBatch } from "../../store/stored-batch.ts";
import type { BatchSettings, CheckedTask } from "../task.ts";
import { attemptsOf } from "./best-of.ts";
import { isSameTask, requestDigest } from "./claim.ts";
import type { Freshness } from "./freshness.ts";
import type { RowIndex } from "./row-index.ts";
import { answersRequest, type Due, type Earlier, isSameWork, standingOf, startsAgain } from "./standing.ts";

/** One attempt at a task, which without `bestOf` is the task itself. */
export type JudgedAttempt = KeptAttempt | DueAttempt;
export type KeptAttempt = { kind: "kept"; task: CheckedTask; earlier: Earlier };
export type DueAttempt = Due & { task: CheckedTask; earlier: Earlier | undefined };

/** Looks up what the store has for each task, and decides which of its attempts need a run. */
export class TaskJudge {
  /** Whether an earlier invocation had claimed any of the tasks. */
  hasFoundClaim = false;
  /** The files that have changed since a task read them, so that it runs again. */
  readonly changedFiles = new Set<string>();
  readonly #stored: StoredBatch;
  readonly #rows: RowIndex;
  readonly #freshness: Freshness;

  constructor(stored: StoredBatch, rows: RowIndex, freshness: Freshness) {
    this.#stored = stored;
    this.#rows = rows;
    this.#freshness = freshness;
  }

  /** `settings` have `only` just if it names this task. */
  async judge(task: CheckedTask, settings: BatchSettings): Promise<JudgedAttempt[]> {
    const attempts = attemptsOf(task, settings).map((attempt) => this.#judgeByClaim(attempt, settings));
    // A task that one attempt has completed has not failed, so its other attempts are not retried.
    const isWon = attempts.some(hasWon);
    const judged: JudgedAttempt[] = [];
    for (const attempt of attempts) {
      if (attempt.kind === "kept") judged.push(await this.#dueIfStale(attempt));
      else judged.push(isWon ? keptIfLost(attempt) : attempt);
    }
    return judged;
  }

  /** Records the task's row, and the request for which its run is kept, where the claim lacks them. */
  async updateClaim({ kind, task, earlier }: JudgedAttempt): Promise<void> {
    if (!earlier) return;
    const { claim, record } = earlier;
    if (!isSameWork(task, claim) && !answersRequest(task, claim)) return;
    const isNewlyKept = kind === "kept" && record.state !== "running" && !answersRequest(task, claim);
    if (!isNewlyKept && this.#stored.claim(task.identity)?.row === task.row) return;
    const keptFor = isNewlyKept ? [...(claim.keptFor ?? []), requestDigest(task)] : claim.keptFor;
    const { key = task.key, input } = task.from;
    await this.#stored.putClaim(task.identity, { ...claim, row: task.row, keptFor }, { key, input });
  }

  #judgeByClaim(task: CheckedTask, settings: BatchSettings): JudgedAttempt {
    const earlier = this.#earlierOf(task, settings);
    if (!earlier) return { ...startsAgain("new"), task, earlier };
    return { ...standingOf(task, earlier, settings), task, earlier };
  }

  /** Throws if the task would be paid for again only because its result has been pruned. */
  #earlierOf(task: CheckedTask, { fresh, only, retryFailed }: BatchSettings): Earlier | undefined {
    const stored = this.#stored.claim(task.identity);
    if (!stored) return undefined;
    this.hasFoundClaim = true;
    const claim = { ...stored, row: this.#rows.rowOf(stored) };
    const record = this.#stored.latest(claim.runId);
    if (record) return { claim, record };
    const wouldBeKept =
      isSameTask(task, claim) || answersRequest(task, claim) || (retryFailed && isSameWork(task, claim));
    const isAskedAgain = fresh || only;
    if (claim.wasPruned && wouldBeKept && !isAskedAgain)
      throw invalid(
        `Task ${task.key} has been run, and its result has since been pruned. Give --fresh to pay for the whole batch again, or leave that task out`,
      );
    return undefined;
  }

  async #dueIfStale(attempt: KeptAttempt): Promise<JudgedAttempt> {
    const changedFile = await this.#freshness.changedFileOf(attempt.earlier.record);
    if (changedFile === undefined) return attempt;
    this.changedFiles.add(changedFile);
    return { ...attempt, ...startsAgain("stale") };
  }
}

function hasWon({ kind, earlier }: JudgedAttempt): boolean {
  return kind === "kept" && earlier.record.state === "completed" && !earlier.record.wasDiscarded;
}

function keptIfLost(attempt: DueAttempt): JudgedAttempt {
  const { task, earlier, reason } = attempt;
  const isLost = reason === "failed" || reason === "discarded";
  return earlier && isLost ? { kind: "kept", task, earlier } : attempt;
}
