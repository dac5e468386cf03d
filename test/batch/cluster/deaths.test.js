import { expect } from "chai";
import { cli } from "../../support/cli.ts";
import { eventually, isRunning, pidFile } from "../../support/processes.ts";
import { said } from "../../support/queue.ts";
import { bash, echoTool, inOrder, latch, never } from "../../support/steps.ts";
import { inCluster, machineOf, turnsOf } from "./setting.js";

const LOCAL = ["batch", "../tasks.jsonl", "--out", "../out.jsonl"];

describe("a batch on machines that die", () => {
  it(
    "goes on elsewhere with the turns and edits of a killed machine, and replays no call",
    inCluster(async ({ world, cluster, tasks, results }) => {
      const { worker } = await cluster.machine("east");
      const { file, pid } = pidFile(world);
      const [script] = tasks([
        bash("echo one >> notes"),
        bash(`echo $$ >> ${file}; exec sleep 600`),
        bash("cat notes"),
        echoTool,
      ]);
      const batch = cluster.batch("--worktree", "work");
      const command = await pid;
      await eventually(async () =>
        (await cluster.redis.get((await cluster.redis.keys("*:transcript:*"))[0])).includes("sleep 600"),
      );
      worker.kill("SIGKILL");
      await cluster.expireLeases();
      await cluster.machine("west");
      expect((await batch).exitCode).to.equal(0);
      expect([turnsOf(script), script.requests.map(machineOf).join()]).to.eql([[0, 1, 2, 3], "east,east,west,west"]);
      expect(script.requests[2].lastToolResult).to.contain("interrupted");
      const [{ value, changes, accounting }] = results();
      expect([value.trim(), changes.files, accounting.input]).to.eql(["one", ["notes"], 400]);

      await cluster.machine("east");
      expect([
        isRunning(command),
        world.git("-C", world.path("east/project"), "branch", "--list", "subagent-*"),
      ]).to.eql([false, ""]);
    }),
  );

  it(
    "says when a checkpoint cannot be sent, and makes up for it with the next",
    inCluster(async ({ cluster, tasks, results }) => {
      const { worker } = await cluster.machine("east");
      const call = latch(bash("true"));
      const answer = latch("done");
      const [script] = tasks([call, answer]);
      const batch = cluster.batch();
      await script.request();
      // The server refuses to write a transcript to a key that holds a list.
      const [runKey] = await cluster.redis.keys("*:run:*");
      const transcriptKey = runKey.replace(":run:", ":transcript:");
      await cluster.redis.multi().del(transcriptKey).rpush(transcriptKey, "").exec();
      const warned = said(worker.stderr, "could not be sent, since");
      call.open();
      await warned;
      await cluster.redis.del(transcriptKey);
      answer.open();
      expect((await batch).exitCode).to.equal(0);
      expect(results().map(({ value }) => value)).to.eql(["done"]);
    }),
  );

  it(
    "does not let a machine that was only paused overwrite the newer result",
    inCluster(async ({ cluster, tasks, results }) => {
      const { worker } = await cluster.machine("east");
      const [stale, held] = [latch("stale"), latch("held")];
      const [script, other] = tasks([inOrder(stale, "newer")], [inOrder(never, held)]);
      const first = cluster.batchToKill();
      await Promise.all([script.request(), other.request()]);
      worker.kill("SIGSTOP");
      first.kill("SIGKILL");
      await cluster.expireLeases();
      await cluster.machine("west");
      await eventually(async () => (await cluster.redis.keys("*:completed")).length > 0);
      stale.open();
      worker.kill("SIGCONT");
      // It closes the other request once it has found that its tasks are gone.
      await other.requests[0].closed;
      worker.kill("SIGTERM");
      await worker;
      held.open();
      expect((await cluster.batch()).exitCode).to.equal(0);
      expect(results().map(({ value }) => value)).to.eql(["newer", "held"]);
    }),
  );

  it(
    "has its tasks handed back at SIGTERM, and loses nothing when the coordinator and the server are killed",
    inCluster(async ({ world, cluster, tasks, results }) => {
      const { worker } = await cluster.machine("east");
      const inFlight = latch(bash("cat notes"));
      const scripts = tasks([bash("echo one >> notes"), inOrder(never, inFlight), echoTool], "b", "c");
      const first = cluster.batchToKill("--concurrency", "1");
      await scripts[0].request(1);
      worker.kill("SIGTERM");
      expect([(await worker).exitCode, await cluster.redis.keys("*:lock")]).to.eql([0, []]);
      const { worker: west } = await cluster.machine("west");
      await scripts[0].request(2);

      first.kill("SIGKILL");
      await Promise.all([first, said(west.stderr, "has gone"), cluster.killServer()]);
      inFlight.open();
      await cluster.startServer();
      await scripts[2].request();
      const local = await cli(world, LOCAL);
      expect(local.exitCode, local.stderr).to.equal(2);
      expect(local.stderr).to.contain("Give --queue to collect it");
      expect((await cluster.batch()).exitCode).to.equal(0);
      expect(results().map(({ value }) => value.trim())).to.eql(["one", "b", "c"]);
      expect(scripts.map(turnsOf)).to.eql([[0, 1, 1, 2], [0], [0]]);
    }),
  );

  it(
    "stops at Ctrl-C, and a task goes from a queue to this machine and back with its turns and edits",
    inCluster(async ({ world, cluster, tasks, results }) => {
      await cluster.machine("east");
      const note = (word) => bash(`echo ${word} >> notes`);
      const [script] = tasks([note("one"), inOrder(never, note("two")), inOrder(never, bash("cat notes")), echoTool]);
      for (const [start, request] of [
        [() => cluster.batch(), 1],
        [() => cli(world, LOCAL), 3],
      ]) {
        const batch = start();
        const { closed } = await script.request(request);
        batch.kill("SIGINT");
        expect((await batch).exitCode).to.equal(130);
        await closed;
      }
      expect((await cluster.batch()).exitCode).to.equal(0);
      expect(turnsOf(script)).to.eql([0, 1, 1, 2, 2, 3]);
      const [{ id, value, changes }] = results();
      expect([value.trim(), world.git("show", `${changes.branch}:notes`)]).to.eql(["one\ntwo", "one\ntwo"]);
      expect(JSON.parse((await cli(world, ["list", "--json"])).stdout).map((run) => run.id)).to.eql([id]);
    }),
  );

  it(
    "runs an edited task anew after its coordinator was killed, and says so if the server forgets the batch",
    inCluster(async ({ cluster, tasks, results }) => {
      await cluster.machine("east");
      const [old] = tasks(never);
      const first = cluster.batchToKill();
      await old.request();
      first.kill("SIGKILL");
      await first;

      const [edited] = tasks(inOrder(never, "new"));
      const second = cluster.batch();
      await edited.request();
      await cluster.redis.flushall();
      const { exitCode, stderr } = await second;
      expect(exitCode, stderr).to.equal(1);
      expect(stderr).to.contain("has lost the batch");
      expect((await cluster.batch()).exitCode).to.equal(0);
      expect([results().map(({ value }) => value), old.requests.length]).to.eql([["new"], 1]);
    }),
  );

  it(
    "posts again what a crashed server has lost, and can be stopped while the server is frozen",
    inCluster(async ({ cluster, tasks }) => {
      const { redis } = cluster;
      tasks("a");
      const batch = cluster.batch();
      const posted = async () => [...(await redis.keys("*:wait")), ...(await redis.keys("*:terms"))];
      await eventually(async () => (await posted()).length === 2);
      const [wait, terms] = await posted();
      await redis.del(wait, terms, wait.replace("wait", await redis.lindex(wait, 0)));
      await eventually(async () => (await posted()).length === 2);

      cluster.freezeServer();
      batch.kill("SIGINT");
      const { exitCode, stderr } = await batch;
      expect(exitCode, stderr).to.equal(130);
      expect(stderr).to.contain("The batch is still on");
    }),
  );
});
