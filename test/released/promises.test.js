import { expect } from "chai";
import { execa } from "execa";
import { cli, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { startSession } from "../support/session.js";
import { bash, never } from "../support/steps.ts";
import { ARCHIVES, BATCH, extract, VERIFIED_BATCH } from "./format-1.js";
import "./changes.js";

for (const [commit, archive] of Object.entries(ARCHIVES))
  describe(`a store of format 1 from ${commit}`, () => {
    let world;
    let shown;
    const json = async (...args) => JSON.parse((await cli(world, [...args, "--json"])).stdout);
    const idOf = (label) => shown.find((run) => run.label === label).id;
    beforeEach(async () => {
      world = await extract(archive);
      shown = JSON.parse(world.read("shown.json"));
    });
    afterEach(() => world.close());

    for (const isRebuilt of [false, true]) {
      it(`shows every run as its release did${isRebuilt ? ", also from the folders alone" : ""}`, async () => {
        if (isRebuilt) world.remove("agent/subagents/store");
        expect((await json("list")).map(({ id }) => id)).to.eql(shown.map(({ id }) => id));
        expect(shown).to.have.length(commit === "685132a" ? 7 : 9);
        for (const run of shown) expect(await json("show", run.id)).to.deep.include(run);
      });
    }

    it("applies, retries and reads transcripts", async () => {
      await json("apply", idOf("worktree"));
      expect(world.read("project/README.md")).to.equal("A sample project.\nedited\n");
      expect((await cli(world, ["transcript", idOf("completed")])).stdout).to.contain("An answer.");
      expect((await (await startSession(world)).call("retry", { id: idOf("failed") })).value).to.equal("ok");
    });

    it("finishes its half-done batch, and pays only for what was left", async () => {
      const [first] = resultsIn(world.read("out.jsonl"));
      expect((await cli(world, BATCH)).exitCode).to.equal(0);
      const results = resultsIn(world.read("out.jsonl"));
      expect([results.length, world.model.requestCount]).to.eql([3, 2]);
      expect(results[0]).to.deep.include(first);
    });

    if (commit === "685132a") return;
    it("keeps a verified batch's results, and applies them over the uncommitted work that they started from", async () => {
      const before = resultsIn(world.read("edited.jsonl"));
      await cli(world, VERIFIED_BATCH);
      const after = resultsIn(world.read("edited.jsonl"));
      expect([after.map(({ state }) => state), world.model.requestCount]).to.eql([["completed", "failed"], 0]);
      for (const [at, result] of after.entries()) expect(result).to.deep.include(before[at]);
      await json("apply", "--from", "../edited.jsonl");
      expect(world.git("status", "--porcelain")).to.equal("?? good\n?? notes.txt");
    });
  });

describe("a program against the first release's API", () => {
  it(
    "still runs",
    inWorld(async ({ cwd, env }, model) => {
      model.scriptFor("Edit.", bash("touch made"), "Edited.");
      model.scriptFor("Hang.", never);
      const { stderr, exitCode } = await execa(process.execPath, [`${import.meta.dirname}/program.ts`], {
        cwd,
        env,
        reject: false,
      });
      expect(exitCode, stderr).to.equal(0);
    }),
  );
});
