import { expect } from "chai";
import { playSeed, playSteps } from "../../support/transactions/play.ts";
import { Stage } from "../../support/transactions/stage.ts";

/** `npm run bench:chaos -- --only sequences` plays 500. */
const SEEDS = [1, 5, 6, 8, 9];

describe("applies, undos, discards and prunes, among the user's own work and kills", () => {
  let stage;
  before(async () => {
    stage = await Stage.create();
  });
  after(() => stage.world.close());

  it("leave the bytes and modes that a simple model predicts", async () => {
    const seen = new Set();
    for (const seed of SEEDS) {
      const { violation, events } = await playSeed(stage, seed);
      if (violation) expect.fail(violation);
      for (const event of events) seen.add(event);
    }
    expect([...seen]).to.include.members([
      ...["apply applied", "apply already", "apply refused", "apply killed"],
      ...["undo undone", "undo skipped", "undo refused", "undo killed"],
      ...["branch applied", "discard discarded", "prune removed", "prune spared"],
    ]);
  });

  const checkout = "project";
  const apply = { kind: "apply", runs: ["adds"], checkout };
  const undo = { kind: "undo", runs: ["adds"], into: checkout };
  const edit = (path) => ({ kind: "edit", checkout, path });
  const killAndReset = (command, file) => ({ kind: "kill", command, file, meanwhile: { kind: "reset" }, next: undo });
  for (const [name, steps] of Object.entries({
    "a reset after a killed apply": [edit("private.txt"), killAndReset(apply, 2)],
    "a reset after a killed undo": [apply, edit("shared.txt"), killAndReset(undo, 1)],
    "a stashed run whose line another run has taken": [
      { ...apply, runs: ["retitles"] },
      { kind: "stash", checkout },
      { ...apply, runs: ["rival"] },
      { ...apply, runs: ["retitles"] },
    ],
    "an undo away from the branch that a run was merged into": [
      { kind: "merge", checkout, branch: "adds" },
      apply,
      { kind: "switch", checkout },
      undo,
    ],
  })) {
    it(`follow the model in ${name}`, async () => {
      const { violation } = await playSteps(stage, steps);
      if (violation) expect.fail(violation);
    });
  }
});
