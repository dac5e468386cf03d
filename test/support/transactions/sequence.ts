// The steps that a sequence is made of, and the sequence for each seed.
import * as fc from "fast-check";
import { type CheckoutName, RUN_NAMES, type RunName, USERS_FILES } from "./project.ts";

export type Apply = { kind: "apply"; runs: RunName[]; checkout: CheckoutName; isTested?: boolean };
export type Undo = { kind: "undo"; runs: RunName[]; into: CheckoutName | undefined };
export type Branch = { kind: "branch"; runs: RunName[]; checkout: CheckoutName; isNameRefused: boolean };
export type Command = Apply | Undo | Branch | { kind: "discard"; runs: RunName[] } | { kind: "prune" };

export type Edit = { kind: "edit" | "chmod"; checkout: CheckoutName; path: string };
export type GitAction =
  | { kind: "stash" | "pop" | "commit" | "switch" | "reset"; checkout: CheckoutName }
  /** A run's own branch, or the last one that `--branch` made. */
  | { kind: "merge"; checkout: CheckoutName; branch: RunName | "made" };

export interface Kill {
  kind: "kill";
  command: Apply | Undo;
  /** Picks one of the files that the command would write. */
  file: number;
  /** The kill comes just before that file is written, or this many asynchronous operations after it. */
  later: number | undefined;
  /** What the user does on finding the files as the kill left them. */
  meanwhile: { kind: "edit"; path: string } | { kind: "reset" } | undefined;
  /** The command that has to recover. */
  next: Command;
}

export type Step = Command | Edit | GitAction | Kill;

const STEPS = 14;

const weighted = <T>(...choices: [weight: number, arbitrary: fc.Arbitrary<T>][]): fc.Arbitrary<T> =>
  fc.oneof(...choices.map(([weight, arbitrary]) => ({ weight, arbitrary })));
const kind = <const T extends string>(...kinds: T[]): fc.Arbitrary<T> => fc.constantFrom(...kinds);
const oneIn = (count: number): fc.Arbitrary<boolean> => fc.nat(count - 1).map((drawn) => drawn === 0);

const checkout = kind("project", "project", "project", "second");
const path = fc.constantFrom(...USERS_FILES);
const runs = fc.shuffledSubarray(RUN_NAMES, { minLength: 1, maxLength: 3 });

const apply = fc.record({ kind: kind("apply"), runs, checkout, isTested: oneIn(12) });
const undo = fc.record({ kind: kind("undo"), runs, into: fc.option(checkout, { nil: undefined, freq: 2 }) });
const command = weighted<Command>(
  [12, apply],
  [12, undo],
  [3, fc.record({ kind: kind("branch"), runs, checkout, isNameRefused: oneIn(4) })],
  [2, fc.record({ kind: kind("discard"), runs: runs.map((names) => names.slice(0, 2)) })],
  [1, fc.record({ kind: kind("prune") })],
);

const step = weighted<Step>(
  [8, command],
  [2, fc.record({ kind: kind("edit", "edit", "edit", "chmod"), checkout, path })],
  [3, fc.record({ kind: kind("stash", "stash", "pop", "pop", "commit", "commit", "switch", "reset"), checkout })],
  [1, fc.record({ kind: kind("merge"), checkout, branch: kind("made", "made", "made", ...RUN_NAMES) })],
);

const kill: fc.Arbitrary<Kill> = fc.record({
  kind: kind("kill"),
  command: fc.oneof(
    fc.record({ kind: kind("apply"), runs, checkout }),
    // With every run, since it is likely that some of them are applied.
    fc.record({ kind: kind("undo"), runs: fc.constant(RUN_NAMES), into: checkout }),
  ),
  file: fc.nat(999),
  later: fc.option(fc.nat(30), { nil: undefined, freq: 2 }),
  meanwhile: weighted<Kill["meanwhile"]>(
    [3, fc.constant(undefined)],
    [3, fc.record({ kind: kind("edit"), path })],
    [1, fc.record({ kind: kind("reset") })],
  ),
  next: command,
});

/** A sequence has only one kill, since that takes a process, which costs as much as many other steps. */
export async function sequenceOf(seed: number): Promise<Step[]> {
  const sequence = fc
    .tuple(fc.array(step, { minLength: STEPS, maxLength: STEPS }), kill, fc.integer({ min: 2, max: STEPS - 2 }))
    .map(([steps, killing, at]) => steps.toSpliced(at, 0, killing));
  const [steps] = await fc.sample(fc.noBias(sequence), { seed, numRuns: 1 });
  return steps as Step[];
}
