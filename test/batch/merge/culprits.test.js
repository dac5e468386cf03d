import { expect } from "chai";
import { MergeQueue } from "../../../lib/batch/merge/queue/queue.ts";
import { TestResults } from "../../../lib/batch/merge/queue/test-results.ts";
import { versionOf } from "../../../lib/batch/merge/submission.ts";
import { Git } from "../../../lib/git/git.ts";
import { World } from "../../support/world.ts";

describe("a merge queue of plain commits", () => {
  let world;
  let git;
  let base;
  beforeEach(async () => {
    world = await World.create();
    world.write("project/limit", "10\n");
    world.commit();
    git = new Git(world.cwd);
    base = world.git("rev-parse", "HEAD");
  });
  afterEach(() => world.close());

  /** Each change is the files that it writes. Its run's ID is its position. */
  async function submissionsOf(changes) {
    const submissions = [];
    for (const [id, files] of changes.entries()) {
      world.git("switch", "--quiet", "--detach", base);
      for (const [path, text] of Object.entries(files)) world.write(`project/${path}`, text);
      world.commit();
      const run = { id };
      const key = world.git("rev-parse", "HEAD");
      submissions.push({ run, key, versions: [await versionOf(git, run, base, key)], includes: [], repairs: [] });
    }
    return submissions;
  }

  /** The command fails on a file named `bad`, and at the executions in `flakes`, counted from 1. */
  function testing(flakes) {
    const trees = [];
    const results = new TestResults({
      async failuresOf({ tree, checks: [check] }) {
        trees.push(tree);
        if (flakes.includes(trees.length)) return [{ check, output: "connection reset" }];
        return (await git.resolve(`${tree}:bad`)) ? [{ check, output: "bad is there" }] : [];
      },
    });
    return { trees, results };
  }

  async function merged(submissions, results) {
    const { signal } = new AbortController();
    const test = { results, checksOf: () => ["check"] };
    const queue = new MergeQueue(git, world.git("rev-parse", `${base}^{tree}`), { isForDisk: false, test, signal });
    await queue.add(submissions);
    return queue;
  }

  it("takes a run that conflicted only with a culprit, however far behind it", async () => {
    const submissions = await submissionsOf([
      { bad: "", limit: "20\n" },
      { a: "" },
      { b: "" },
      { c: "" },
      { limit: "30\n" },
      { limit: "40\n" },
    ]);
    const { trees, results } = testing([]);
    const queue = await merged(submissions, results);
    expect(queue.accepted.map(({ submission }) => submission.run.id)).to.eql([1, 2, 3, 4]);
    expect([...queue.rejected].map(([{ run }, why]) => [run.id, why])).to.eql([
      [0, { kind: "failure", failure: { check: "check", output: "bad is there" } }],
      [5, { kind: "conflict", conflicts: ["limit"] }],
    ]);
    expect(await queue.merger.tree()).to.equal(trees.at(-1));
    expect(world.git("show", `${trees.at(-1)}:limit`)).to.equal("30");
  });

  it("blames no run for a flake, and executes nothing again for a second queue on the same files", async () => {
    const submissions = await submissionsOf([{ a: "" }, { b: "" }, { bad: "" }, { c: "" }]);
    const { trees, results } = testing([4, 6]);
    const first = await merged(submissions, results);
    expect(first.accepted.map(({ submission }) => submission.run.id)).to.eql([0, 1, 3]);
    expect(results.flaky).to.include({ output: "connection reset" });

    trees.length = 0;
    const second = await merged(submissions, results);
    expect(await second.merger.tree()).to.equal(await first.merger.tree());
    expect(trees).to.eql([]);
  });
});
