import { invalid } from "../../shared/input/issues.ts";
import { nearest, quoted } from "../../shared/input/suggest.ts";
import type { BatchSettings, CheckedTask } from "../task.ts";
import { Sample } from "./sample.ts";
import type { DueReason } from "./standing.ts";

/** What an invocation is about to do, in tasks. */
export interface Workload {
  /** How many it runs, by the reason. */
  due: Map<DueReason, number>;
  /** How many `only` and `sample` have chosen, or else all. */
  chosen: number;
  /** How many are due but not chosen, and keep their earlier result for now. */
  held: number;
}

/** Which of a batch's tasks an invocation may run. `only` and `sample` narrow them. */
export class Selection {
  readonly #settings: BatchSettings;
  readonly #only: Set<string> | undefined;
  readonly #sample: Sample | undefined;
  /** Every name that `only` could have given. */
  readonly #names = new Set<string>();
  readonly #candidates = new Set<number>();
  readonly #due = new Map<number, { reason: DueReason; canBeHeld: boolean }>();

  constructor(settings: BatchSettings, seed: string) {
    this.#settings = settings;
    this.#only = settings.only && new Set(settings.only.map(String));
    this.#sample = settings.sample ? new Sample(settings.sample, seed) : undefined;
  }

  /** Whether a task that is due but not chosen keeps its earlier result in the output. */
  get holdsResults(): boolean {
    const { only, sample, retryFailed, fresh } = this.#settings;
    return !fresh && !!(only || (sample && retryFailed));
  }

  isNamed(task: CheckedTask): boolean {
    return namesOf(task).some((name) => this.#only?.has(name));
  }

  /** `due` is undefined for a task whose result is kept. */
  add(task: CheckedTask, due: { reason: DueReason; canBeHeld: boolean } | undefined): void {
    if (due) this.#due.set(task.from.position, due);
    if (this.#only) {
      for (const name of namesOf(task)) this.#names.add(name);
      if (!this.isNamed(task)) return;
    }
    // A first sample is drawn from all the tasks, so that repeating it costs nothing.
    if (this.#sample && this.#settings.retryFailed && !due) return;
    this.#candidates.add(task.from.position);
    this.#sample?.add(task);
  }

  /** Throws if `only` names a task that was not added. */
  checkNames(): void {
    const unknown = [...(this.#only ?? [])].filter((name) => !this.#names.has(name));
    if (unknown[0] === undefined) return;
    throw invalid(
      `--only: no task has the key ${quoted(unknown)}. Nearest: ${nearest(unknown[0], this.#names)}. Nothing was run`,
    );
  }

  /** With a sample, call it only when every task has been added. */
  has(position: number): boolean {
    return this.#sample?.has(position) ?? this.#candidates.has(position);
  }

  workload(): Workload {
    const due = new Map<DueReason, number>();
    let held = 0;
    for (const [position, { reason, canBeHeld }] of this.#due) {
      if (this.has(position)) due.set(reason, (due.get(reason) ?? 0) + 1);
      else if (canBeHeld) held++;
    }
    return { due, held, chosen: Math.min(this.#candidates.size, this.#settings.sample ?? Number.POSITIVE_INFINITY) };
  }
}

/** A row with no key has its position as one, so it also goes by its text, such as a file's path. */
function namesOf({ key, name, row }: CheckedTask): string[] {
  return row && /\p{L}/u.test(name) ? [String(key), name] : [String(key)];
}
