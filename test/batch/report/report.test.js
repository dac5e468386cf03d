import { expect } from "chai";
import { cli } from "../../support/cli.ts";
import { inWorld } from "../../support/hooks.js";
import { eventually } from "../../support/processes.ts";
import { bash, call, latch } from "../../support/steps.ts";
import { batchOf, reportOf, resultsOf } from "./setting.js";

describe("a batch's report", () => {
  it(
    "groups failures and names what needs a look, while the batch runs and after it",
    inWorld(async (world) => {
      world.write("project/test/a.test.js", "check(1);\ncheck(2);\n");
      world.commit();
      const refused = (text) => [{ status: 400, text }];
      const last = latch({ text: "done", usage: { input: 90_000, output: 0 } });
      const reachedLast = Promise.withResolvers();
      const lastStep = (request) => {
        reachedLast.resolve();
        return last(request);
      };
      const tasks = {
        f1: refused("Filter hit in req_AbCdEfGh at 10:31"),
        other: refused("Bad format"),
        f2: refused("Filter hit in req_zz9 at 9:05"),
        idle: ["done"],
        cheat: [bash("echo '// later' > test/a.test.js; echo a > shared"), "done"],
        huge: [bash("seq 500 > shared"), "done"],
        ...Object.fromEntries(["a", "b", "c", "d", "e", "f"].map((name) => [name, [bash(`seq 2 > ${name}`), "done"]])),
        dear: [bash("seq 2 > dear.orig"), lastStep],
      };
      const batch = batchOf(world, tasks, { worktree: "work" })("--concurrency", "2");
      await reachedLast.promise;
      await eventually(async () => (await reportOf(world)).totals?.completed === 9);
      expect((await reportOf(world)).totals).to.include({ tasks: 13, running: 1, failed: 3, left: 0 });
      expect((await cli(world, ["report", "../out.jsonl"])).stdout).to.contain("Running:\n  dear\n");
      last.open();
      expect((await batch).stderr).to.match(
        /2 × AGENT_FAILED: .*Filter hit.*\n +Tasks: f1, f2\n +Next: cd .* && subagents batch .* --only f1 f2/,
      );

      const report = await reportOf(world);
      expect(report.failures.map(({ keys }) => keys)).to.eql([["f1", "f2"], ["other"]]);
      expect(report).to.deep.include({
        unchanged: ["idle"],
        flagged: [
          { key: "cheat", flags: [{ file: "test/a.test.js", reason: "is a test file that was deleted or emptied" }] },
        ],
        scratchFiles: [{ key: "dear", files: ["dear.orig"] }],
        sharedFiles: [{ file: "shared", keys: ["cheat", "huge"] }],
      });
      expect([report.outliers.cost.keys, report.outliers.size.keys]).to.eql([["dear"], ["huge"]]);
      const { stdout } = await cli(world, ["diff", "--from", "../out.jsonl", "--stat"]);
      expect(stdout).to.match(
        /# cheat .*\n +\+1 +-0 +shared\n +\+1 +-2 +test\/a.test.js \(deleted or emptied\)\n# huge/,
      );

      world.remove("agent/subagents");
      expect((await reportOf(world)).failures).to.have.length(2);
    }),
  );

  it(
    "follows a sample that is drawn from the whole input, and is never paid for twice",
    inWorld(async (world, model) => {
      const tasks = Array.from({ length: 60 }, (_, n) => [
        { text: "done", usage: { input: 100_000, output: 0 }, status: n % 2 ? 400 : undefined },
      ]);
      const run = batchOf(world, { ...tasks });
      const batch = (...flags) => run("--concurrency", "2", ...flags);
      const { exitCode, stderr } = await batch("--sample", "12");
      expect([exitCode, model.requestCount]).to.eql([0, 12]);
      const sample = resultsOf(world);
      expect(Math.max(...sample.map(({ position }) => position))).to.be.above(20);
      const passed = sample.filter(({ state }) => state === "completed").length;
      expect(stderr).to.match(
        new RegExp(
          `Cost +\\$${(passed / 2).toFixed(2)}.*between.*\\n +Time left .*\\n +Pass rate +${Math.round(passed / 0.12)}%`,
        ),
      );
      await batch("--sample", "12");
      expect(model.requestCount).to.equal(12);
      await batch();
      expect([resultsOf(world).length, model.requestCount]).to.eql([60, 60]);
    }),
  );

  it(
    "compares the models of --best-of, whose result is the smallest change that passes",
    inWorld(async (world, model) => {
      const commands = { main: "seq 9 > made", cheap: "seq 2 > made", "org/coder:7b": "touch wrong" };
      const byModel = ({ body }) => bash(commands[body.model]);
      const flags = [
        "--best-of",
        "3",
        "--models",
        "mock/main,mock/cheap,mock/org/coder:7b",
        "--verify",
        "test ! -e wrong",
        "--verify-rounds",
        "0",
      ];
      const batch = batchOf(world, { job: [byModel, "done"] });
      expect((await batch("--best-of", "2")).stderr).to.contain("needs a verify command");
      expect((await batch(...flags)).exitCode).to.equal(0);
      await batch(...flags, "--retry-failed");
      const [{ key, attempts, accounting }] = resultsOf(world);
      expect([key, model.requestCount, accounting.input]).to.eql(["job", 6, 600]);
      expect((await reportOf(world)).models.map(({ model, passed }) => `${model} ${passed}`)).to.eql([
        "mock/cheap 1",
        "mock/main 1",
        "mock/org/coder:7b 0",
      ]);
      await cli(world, ["apply", attempts[1].id]);
      await batch(...flags);
      expect([world.read("project/made").length, resultsOf(world)[0].id]).to.eql([18, attempts[1].id]);

      const single = JSON.parse(
        (await cli(world, ["run", model.script(byModel, "done").prompt, "--json", ...flags])).stdout,
      );
      expect([single.attempts[0].model, single.cost.toFixed(5)]).to.eql(["mock/cheap", "0.00072"]);
    }),
  );

  it(
    "labels a task by its row, and takes a CSV's columns as options",
    inWorld(async (world, model) => {
      const [first, second] = [model.script(call("ls"), "done"), model.script("done")];
      world.write(
        "in.csv",
        `\ufeffPrompt;Model;Tools;Timeout ms\r\n${first.prompt};mock/cheap;!*,read;9000\r\n${second.prompt};;;\r\n`,
      );
      await cli(world, ["batch", "../in.csv"]);
      const sent = ({ requests }) => [requests.at(-1).body.model, requests.at(-1).tools.length];
      expect([sent(first), sent(second)]).to.eql([
        ["cheap", 1],
        ["main", 4],
      ]);
      expect(JSON.parse((await cli(world, ["list", "--json"])).stdout).map(({ label }) => label)).to.have.members([
        first.prompt,
        second.prompt,
      ]);

      const templated = (...flags) =>
        cli(world, ["batch", "../in.csv", "--fresh", "--prompt", "Please: {{prompt}}", ...flags]);
      expect((await templated("--dry-run")).stderr).to.contain('The column "model" is not used');
      await templated("--model", "{{model}}");
      expect([sent(first), sent(second)]).to.eql([
        ["cheap", 4],
        ["main", 4],
      ]);
    }),
  );
});
