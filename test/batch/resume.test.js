import { appendFileSync, globSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { eventually } from "../support/processes.ts";
import { bash, call, inOrder, never } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const COMMAND = ["batch", "tasks.jsonl", "--out", "out.jsonl", "--concurrency", "2", "--runs-per-worker", "2"];

function prepare(world, steps) {
  const scripts = steps.map((step) => world.model.script(step));
  world.write("project/tasks.jsonl", jsonLines(scripts.map(({ prompt }) => ({ prompt }))));
  return {
    scripts,
    paid: () => scripts.map(({ requests }) => requests.length),
    results: () => resultsIn(world.read("project/out.jsonl")),
  };
}

describe("resuming a batch", () => {
  for (const [signal, exitCode] of [
    ["SIGKILL", undefined],
    ["SIGINT", 130],
  ]) {
    it(
      `after ${signal} pays for no finished task again, and leaves one whole line for each`,
      inWorld(async (world) => {
        const { scripts, paid, results } = prepare(world, ["a", "b", inOrder(never, "c"), inOrder(never, "d"), "e"]);
        const first = cli(world, COMMAND);
        await Promise.all([scripts[2].request(), scripts[3].request()]);
        const second = await cli(world, COMMAND);
        expect(second.exitCode, second.stderr).to.equal(2);
        expect(second.stderr).to.contain(`already running in another process (pid ${first.pid}`);
        first.kill(signal);
        expect((await first).exitCode).to.equal(exitCode);
        appendFileSync(world.path("project/out.jsonl"), '{"key":3,"sta');

        await cli(world, ["list"]);
        const stored = world.read("agent/subagents/store/data.mdb");
        const cut = world.read("project/out.jsonl");
        expect((await cli(world, [...COMMAND, "--dry-run"])).stderr).to.contain("5 tasks, 2 already settled");
        expect((await cli(world, [...COMMAND, "--dry-run", "--fresh"])).stderr).to.contain("5 tasks; ");
        expect(world.read("project/out.jsonl")).to.equal(cut);
        expect(world.read("agent/subagents/store/data.mdb") === stored, "a dry run wrote").to.equal(true);
        const resumed = await cli(world, COMMAND);
        expect(resumed.exitCode, resumed.stderr).to.equal(0);
        expect(resumed.stderr).to.contain("5 tasks, 2 already settled");
        expect(results().map(({ key, value }) => key + value)).to.eql(["1a", "2b", "3c", "4d", "5e"]);
        expect(paid()).to.eql([1, 1, 2, 2, 1]);
      }),
    );
  }

  it(
    "refuses to write over a file that is not its output",
    inWorld(async (world) => {
      prepare(world, ["a"]);
      world.write("project/out.jsonl", "someone's work");
      expect((await cli(world, COMMAND)).stderr).to.contain("not this batch's output");
      expect(world.read("project/out.jsonl")).to.equal("someone's work");
      expect((await cli(world, [...COMMAND, "--fresh"])).exitCode).to.equal(0);
    }),
  );

  it(
    "reruns failures only when asked",
    inWorld(async (world) => {
      const { paid, results } = prepare(world, ["a", inOrder({ status: 400 }, "b")]);
      await cli(world, COMMAND);
      expect((await cli(world, COMMAND)).exitCode).to.equal(1);
      expect([paid(), results()[1].error.code]).to.eql([[1, 1], "AGENT_FAILED"]);
      expect((await cli(world, [...COMMAND, "--retry-failed", "--retries", "1"])).exitCode).to.equal(0);
      expect(paid()).to.eql([1, 2]);
    }),
  );

  it(
    "runs only a line that is new",
    inWorld(async (world, model) => {
      const { scripts, paid, results } = prepare(world, ["a", "b"]);
      await cli(world, COMMAND);
      const edited = [model.script("inserted"), scripts[0]].map(({ prompt }) => ({ prompt }));
      world.write("project/tasks.jsonl", jsonLines(edited));
      await cli(world, COMMAND);
      expect(results().map(({ value }) => value)).to.eql(["inserted", "a"]);
      expect(paid()).to.eql([1, 1]);
    }),
  );

  it(
    "never pays again for results that were pruned",
    inWorld(async (world) => {
      const { paid, results } = prepare(world, ["a"]);
      await cli(world, COMMAND);
      await cli(world, ["prune", "--keep", "0"]);
      expect((await cli(world, COMMAND)).stderr).to.contain("has since been pruned");
      expect([paid(), results().length]).to.eql([[1], 1]);
    }),
  );

  it(
    "never passes an answer for one that today's verify command has checked",
    inWorld(async (world) => {
      const { paid, results } = prepare(world, ["a"]);
      const verifyWith = (command, ...flags) =>
        cli(world, [...COMMAND, "--verify", command, "--verify-rounds", "0", ...flags]);
      await cli(world, COMMAND);
      expect((await verifyWith("false", "--retry-failed")).stderr).to.contain("has not checked 1 stored answer");
      expect([paid(), results()[0].error.code]).to.eql([[2], "VERIFY_FAILED"]);
      await verifyWith("true");
      expect([paid(), results()[0].state]).to.eql([[2], "completed"]);
      await cli(world, COMMAND);
      expect(paid()).to.eql([2]);
      world.write(POOL_SETTINGS, { verify: "make check" });
      expect((await cli(world, [...COMMAND, "--dry-run"])).stderr).to.contain("has not checked 1 stored answer");
    }),
  );

  it(
    "warns of answers that are older than the commit, and of settings that it skips",
    inWorld(async (world) => {
      const { paid, results } = prepare(world, ["a"]);
      const warnings = async (...args) => (await cli(world, args)).stderr.match(/(?<=^Warning: .*)--\w+/gm);
      await cli(world, COMMAND);
      expect(await warnings(...COMMAND, "--dry-run")).to.equal(null);
      world.write("project/.pi/pi-subagent-pool.json", { budget: { maxTurns: 1 } });
      world.commit();
      expect(await warnings(...COMMAND)).to.eql(["--approve", "--only", "--fresh"]);
      expect(paid()).to.eql([1]);
      expect(results()[0].warnings.at(-1)).to.contain("--only");
      expect(await warnings(...COMMAND, "--approve", "--fresh")).to.equal(null);
      expect(await warnings("run", "Say something.")).to.eql(["--approve"]);
    }),
  );

  it(
    "holds the cost cap over all invocations",
    inWorld(async (world, model) => {
      const { results } = prepare(world, Array(20).fill("done"));
      const command = (cap) => [
        "batch",
        "tasks.jsonl",
        "--out",
        "out.jsonl",
        "--runs-per-worker",
        "8",
        "--max-cost",
        String(cap * 120e-6),
      ];
      const completed = () => results().filter(({ state }) => state === "completed").length;
      const capped = await cli(world, command(4.5));
      expect([capped.exitCode, model.requestCount, completed(), results().length]).to.eql([1, 5, 5, 20]);
      expect(results().at(-1)).to.nested.include({ id: null, "error.code": "BUDGET_EXHAUSTED" });
      expect(capped.stderr).to.contain("Raise --max-cost");
      await cli(world, command(7.5));
      expect([model.requestCount, completed(), results().length]).to.eql([8, 8, 20]);
    }),
  );

  it(
    "counts what its tasks' subagents spent before a kill, and waits again for one in the background",
    inWorld(async (world, model) => {
      world.write(POOL_SETTINGS, { maxDepth: 2 });
      const helper = model.script(bash("true"), inOrder(never, "helped"));
      const task = model.script(call("subagents_run", { prompt: helper.prompt }), "waiting", ({ users }) =>
        users.at(-1),
      );
      world.write("project/tasks.jsonl", jsonLines([{ prompt: task.prompt }]));
      const first = cli(world, COMMAND);
      const transcripts = () =>
        globSync(world.path("agent/subagents/*/transcript.jsonl")).map((path) => world.read(path));
      await Promise.all([helper.request(1), eventually(() => transcripts().join().includes('"text":"waiting"'))]);
      first.kill("SIGKILL");
      await first;
      await cli(world, COMMAND);
      const [{ value, accounting }] = resultsIn(world.read("project/out.jsonl"));
      expect(value).to.match(/^Subagent "subagent" completed/);
      expect([accounting.input, task.requests.length, helper.requests.length]).to.eql([500, 3, 3]);
    }),
  );

  it(
    "goes on from the last turn once a set-up command has stopped failing",
    inWorld(async (world, model) => {
      world.write(POOL_SETTINGS, { worktreeSetup: { command: 'test ! -e "$HOME/broken"' } });
      const task = model.script(bash("touch made"), inOrder(never, "done"));
      world.write("project/tasks.jsonl", jsonLines([{ prompt: task.prompt, worktree: "w" }]));
      const first = cli(world, COMMAND);
      await task.request(1);
      first.kill("SIGINT");
      await first;
      world.write("broken", "");
      expect((await cli(world, COMMAND)).stderr).to.contain("trouble with the machine");
      world.remove("broken");
      expect((await cli(world, COMMAND)).exitCode).to.equal(0);
      expect(resultsIn(world.read("project/out.jsonl"))[0].changes.files).to.eql(["made"]);
      expect(task.requests.map(({ turn }) => turn)).to.eql([0, 1, 1]);
    }),
  );

  it(
    "is not upset by pruning a failure that was retried, or by a reader that leaves early",
    inWorld(async (world) => {
      const { paid } = prepare(world, [inOrder({ status: 400 }, "a")]);
      await cli(world, COMMAND);
      await cli(world, [...COMMAND, "--retry-failed"]);
      expect((await cli(world, ["prune", "--keep", "1"])).stdout).to.contain("Deleted 1 run");
      const unread = cli(world, COMMAND);
      unread.stderr.destroy();
      expect([(await unread).exitCode, paid()]).to.eql([0, [2]]);
    }),
  );
});
