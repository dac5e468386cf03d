import { expect } from "chai";
import { cli, jsonLines } from "../../support/cli.ts";
import { isFollowUp } from "../../support/pi.ts";
import { eventually } from "../../support/processes.ts";
import { said } from "../../support/queue.ts";
import { bash, call, inOrder, latch } from "../../support/steps.ts";
import { inCluster, machineOf, turnsOf } from "./setting.js";

describe("a batch on several machines", () => {
  it(
    "adds one usage entry to Pi's session, however many tasks it has",
    inCluster(async ({ world, cluster, tasks }) => {
      await cluster.machine("east");
      tasks("a", "b", "c", "d");
      const pi = await world.startPi();
      await pi.prompt(`/subagents batch ../tasks.jsonl --out ../out.jsonl --queue ${cluster.url}`);
      await pi.event(isFollowUp);
      await pi.call("inspect", {});
      const { entries } = (await pi.send({ type: "get_entries" })).data;
      expect(entries.filter(({ type }) => type === "usage").map(({ usage }) => usage.input)).to.eql([400]);
    }),
  );

  it(
    "keeps to a provider's pause on all machines together",
    inCluster(async ({ cluster, tasks }) => {
      await Promise.all(["east", "west"].map((name) => cluster.machine(name, ["--concurrency", "1"])));
      const [limited, reading] = [
        latch({ status: 429, headers: { "retry-after": "2" } }),
        latch(call("read", { path: "README.md" })),
      ];
      const scripts = tasks([inOrder(limited, "a")], [reading, "b"]);
      const batch = cluster.batch("--tools", "!*,read");
      await Promise.all(scripts.map((script) => script.request()));
      const limitedAt = performance.now();
      limited.open();
      await eventually(async () => (await cluster.redis.keys("*:pause")).length > 0);
      reading.open();
      expect((await scripts[1].request(1)).at - limitedAt).to.be.at.least(1990);
      expect((await batch).exitCode).to.equal(0);
    }),
  );

  it(
    "keeps to --concurrency on all machines together",
    inCluster(async ({ cluster, tasks, results }) => {
      await Promise.all(["east", "west"].map((name) => cluster.machine(name)));
      const steps = [latch("x"), latch("y")];
      const again = tasks(...steps);
      const narrow = cluster.batch("--concurrency", "1");
      await Promise.all([again[0].request(), said(narrow.stderr, "1 running on 2 nodes")]);
      expect(again[1].requests).to.eql([]);
      for (const step of steps) step.open();
      await narrow;
      expect(results().map(({ value }) => value)).to.eql(["x", "y"]);
    }),
  );

  it(
    "keeps to --max-cost on all machines together, and goes on when it is raised",
    inCluster(async ({ world, cluster, tasks, results }) => {
      await Promise.all(["east", "west"].map((name) => cluster.machine(name, ["--runs-per-worker", "8"])));
      const usage = { input: 50_000, output: 0 };
      const scripts = tasks(
        ...Array.from({ length: 16 }, () => [
          { ...call("read", { path: "README.md" }), usage },
          { text: "done", usage },
        ]),
      );
      const flags = ["--tools", "!*,read"];
      const capped = await cluster.batch(...flags, "--concurrency", "16", "--max-cost", "0.5");
      expect(capped.exitCode, capped.stderr).to.equal(1);
      expect(capped.stderr).to.contain("Raise --max-cost");
      expect(world.model.requestCount * 0.05).to.be.within(0.5, 0.551);
      expect(results().filter(({ state }) => state === "completed").length).to.be.at.least(4);
      expect(results()).to.have.length(16);

      // Fewer slots than tasks, so that each slot pays for several.
      const raised = await cluster.batch(...flags, "--concurrency", "4", "--max-cost", "100");
      expect(raised.exitCode, raised.stderr).to.equal(0);
      expect(raised.stderr).to.contain("$1.60");
      expect(scripts.map(turnsOf)).to.eql(scripts.map(() => [0, 1]));
    }),
  );

  it(
    "loses no task to a machine with a bad key, and halts when no machine can go on",
    inCluster(async ({ world, cluster, tasks, results }) => {
      const refusal = ({ headers }) => ({ status: 401, text: `Incorrect API key: ${headers.authorization}` });
      const answer = (request) => (machineOf(request) === "west" ? "done" : refusal(request));
      await cluster.machine("east");
      tasks(answer, answer, answer);
      const halted = await cluster.batch();
      expect([halted.exitCode, world.read("out.jsonl")]).to.eql([1, ""]);
      expect(halted.stderr)
        .to.contain("no worker node can go on")
        .and.contain("Incorrect API key")
        .and.not.contain("key-of-east");

      const batch = cluster.batch();
      await said(batch.stderr, "is out of this batch");
      await cluster.machine("west");
      expect((await batch).exitCode).to.equal(0);
      expect(results().map(({ value }) => value)).to.eql(["done", "done", "done"]);
    }),
  );

  it(
    "says when no worker of its repository listens, and can be served from its own clone with no key of its own",
    inCluster(async ({ world, cluster, results }) => {
      cluster.furnish("stranger");
      world.git("-C", world.path("stranger/project"), "commit", "--quiet", "--amend", "--message=Another history");
      await cluster.machine("stranger");
      cluster.furnish("local");
      world.write("agent/models.json", world.read("agent/models.json").replace('"apiKey":"stored-key",', ""));
      world.write("project/deep/notes.txt", "deep\n");
      const script = world.model.script(bash("tr a-z A-Z < notes.txt > loud.txt"), "done");
      world.write("tasks.jsonl", jsonLines([{ prompt: script.prompt, worktree: "loud", model: "mock/cheap" }]));
      const env = { ...world.env, SUBAGENTS_QUEUE: cluster.url };
      const batch = cli(world, ["batch", world.path("tasks.jsonl"), "--out", world.path("out.jsonl")], {
        env,
        cwd: world.path("project/deep"),
      });
      await said(
        batch.stderr,
        `No worker node is listening on ${cluster.url} for this repository (1 worker node for others)`,
      );
      const worker = cli(world, ["worker", "--queue", cluster.url], { env: cluster.envOf("local") });
      const { exitCode, stderr } = await batch;
      worker.kill();
      expect([exitCode, (await worker).exitCode], stderr).to.eql([0, 0]);
      expect([script.requests.map(machineOf), script.requests[0].body.model]).to.eql([["local", "local"], "cheap"]);
      const [{ changes }] = results();
      expect(world.git("show", `${changes.branch}:deep/loud.txt`)).to.equal("DEEP");
      expect(world.git("branch", "--list", "subagent-*")).to.equal(changes.branch);
    }),
  );
});
