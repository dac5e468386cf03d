import * as fc from "fast-check";

const Kill = fc.record({
  /** Counted from the start of the command that is killed. */
  atRequest: fc.integer({ min: 1, max: 5 }),
  /** Zero leaves that request unanswered. */
  afterAnswerMs: fc.oneof(fc.constant(0), fc.integer({ min: 1, max: 200 })),
  thenPrunes: fc.boolean(),
});

const Action = fc.record({
  kind: fc.constantFrom("continue", "continue", "apply", "prune"),
  /** Chooses among the runs that allow the action. */
  pick: fc.nat(99),
});

const Scenario = fc.record({
  front: fc.constantFrom("batch", "batch", "batch", "detached", "detached", "queue"),
  worktree: fc.boolean(),
  verify: fc.boolean(),
  delegation: fc.constantFrom(undefined, "foreground", "background"),
  helperWorktree: fc.boolean(),
  fallback: fc.boolean(),
  cap: fc.boolean(),
  /** The first task's last turn fails once, so that it has to be retried or continued. */
  fails: fc.boolean(),
  kills: fc.array(Kill, { maxLength: 2 }),
  actions: fc.array(Action, { maxLength: 3 }),
  appliesTogether: fc.boolean(),
});

export type Scenario = typeof Scenario extends fc.Arbitrary<infer Value> ? Value : never;

/** A queue's nodes do not delegate, and they always work in a worktree. */
export async function scenarioOf(seed: number): Promise<Scenario> {
  const [drawn] = (await fc.sample(fc.noBias(Scenario), { seed, numRuns: 1 })) as [Scenario];
  return drawn.front === "queue" ? { ...drawn, delegation: undefined, worktree: true } : drawn;
}
