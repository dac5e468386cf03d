import { existsSync } from "node:fs";
import { expect } from "chai";
import { createSubagentManager } from "../../lib/index.ts";
import { inWorld, rejection } from "../support/hooks.js";
import { isolate } from "../support/library.ts";
import { eventually, isRunning, pidFile } from "../support/processes.ts";
import { bash, call, echoTool, fault, inOrder, latch, never } from "../support/steps.ts";
import { withSharedWorkers } from "../support/warm-workers.js";
import { POOL_SETTINGS } from "../support/world.ts";

function withManager(worker, body) {
  return inWorld(async (world, model) => {
    world.install("faults.js");
    world.write(POOL_SETTINGS, { worker, stopGraceMs: 500 });
    isolate(world);
    const manager = createSubagentManager({ cwd: world.cwd });
    await body({ world, model, manager }).finally(() => manager.dispose());
  });
}
const tasksOf = (scripts, options) => scripts.map(({ prompt }) => ({ prompt, ...options }));
const byKey = async (results) => (await Array.fromAsync(results)).sort((a, b) => a.key - b.key);
const allAsked = (scripts, n = 0) => Promise.all(scripts.map((script) => script.request(n)));

for (const worker of ["thread", "process"]) {
  describe(`runs that share a ${worker}`, () => {
    withSharedWorkers();
    it(
      "go on when one of them exits",
      withManager(worker, async ({ model, manager }) => {
        const innocents = [1, 2, 3].map(() => model.script(inOrder(never, "unharmed")));
        const poisoned = model.script(() => allAsked(innocents).then(() => fault("exit")));
        const results = await byKey(
          manager.batch([...tasksOf([poisoned]), ...tasksOf(innocents)], { runsPerWorker: 4 }),
        );
        expect(results.map(({ value, error }) => value ?? error.code)).to.eql([
          "WORKER_CRASHED",
          "unharmed",
          "unharmed",
          "unharmed",
        ]);
        expect(poisoned.requests).to.have.length(1);
      }),
    );

    it(
      "go on when one of them hangs until its timeout",
      withManager(worker, async ({ model, manager }) => {
        const answer = latch("unharmed");
        const innocents = [1, 2, 3].map(() => model.script(answer));
        const hung = model.script(() => allAsked(innocents).then(() => fault("spin")));
        const results = manager.batch([...tasksOf([hung], { timeoutMs: 2500 }), ...tasksOf(innocents)], {
          runsPerWorker: 4,
        });
        expect((await results.next()).value.error.code).to.equal("AGENT_TIMEOUT");
        answer.open();
        expect((await byKey(results)).map(({ value }) => value)).to.eql(["unharmed", "unharmed", "unharmed"]);
        expect(hung.requests).to.have.length(1);
      }),
    );

    it(
      "move away from one that hangs, and pay for no turn twice",
      withManager(worker, async ({ world, model, manager }) => {
        // One answer is sent to the hung worker, and the other comes only after its run has moved.
        const [early, late] = [latch(bash("echo ran >> early.txt; cat early.txt")), latch(bash("echo late"))];
        const waiting = [early, late].map((step) => model.script(step, echoTool));
        const hung = model.script(() =>
          allAsked(waiting).then(() => fault("spin", { marker: world.path("spinning") })),
        );
        const results = manager.batch(tasksOf([hung, ...waiting]), { runsPerWorker: 3 });
        const first = results.next();
        await hung.request();
        const hungRun = async () =>
          manager.inspect({ id: (await manager.inspect({})).find(({ label }) => label === hung.prompt).id });
        // A call is reported before it starts, and an answer that came in between would start a tool of its own.
        await eventually(() => existsSync(world.path("spinning")));
        early.open();
        expect((await first).value.value).to.equal("ran\n");
        late.open();
        expect((await results.next()).value.value).to.equal("late\n");
        expect(waiting.map(({ requests }) => requests.length)).to.eql([2, 2]);
        expect((await hungRun()).state).to.equal("running");
        await results.return();
      }),
    );

    it(
      "keep their variables, and do nothing twice when the worker that they left recovers",
      withManager(worker, async ({ world, model, manager }) => {
        const block = `async () => { require("child_process").execSync("touch blocked; until [ -e free ]; do sleep 0.05; done"); return { content: [] }; }`;
        const tool = `{ name: "block", label: "block", description: "Blocks", parameters: { type: "object" }, execute: ${block} }`;
        world.write("agent/extensions/block.ts", `export default (pi) => pi.registerTool(${tool});`);
        world.write(
          "agent/extensions/variables.js",
          `export default (pi) => {
            pi.on("session_start", () => void Object.assign(process.env, { STAGE: "started", GONE: "kept" }));
            pi.on("tool_result", () => {
              process.env.STAGE = "ran";
              delete process.env.GONE;
            });
          };`,
        );
        const answer = latch(bash("echo $STAGE$GONE >> moved.txt; touch free"));
        const moved = model.script(bash("true"), answer, () => blocking.request(1).then(() => "done"));
        const blocking = model.script(() => moved.request(1).then(() => call("block")), "recovered");
        const results = byKey(manager.batch(tasksOf([blocking, moved]), { runsPerWorker: 2 }));
        await eventually(() => existsSync(world.path("project/blocked")));
        answer.open();
        expect((await results).map(({ value }) => value)).to.eql(["recovered", "done"]);
        expect([world.read("project/moved.txt"), moved.requests.length]).to.eql(["ran\n", 3]);
      }),
    );

    it(
      "are spared, with their commands, when a neighbour is stopped",
      withManager(worker, async ({ world, model, manager }) => {
        const files = [pidFile(world), pidFile(world)];
        const daemon = ({ file }) => bash(`setsid sleep 60 >/dev/null 2>&1 & echo $! > ${file}`);
        const goOn = latch(fault("where"));
        const scripts = [
          model.script(daemon(files[0]), fault("deaf")),
          model.script(daemon(files[1]), goOn, echoTool),
          model.script(fault("where"), echoTool),
        ];
        const results = byKey(manager.batch(tasksOf(scripts), { runsPerWorker: 3 }));
        await (await allAsked(scripts, 1))[0].closed;
        await manager.stop({ id: (await manager.inspect({})).find(({ label }) => label === scripts[0].prompt).id });
        expect(await Promise.all(files.map(({ pid }) => pid.then(isRunning)))).to.eql([false, true]);
        goOn.open();
        const [stopped, spared, other] = await results;
        expect([stopped.state, JSON.parse(spared.value).worker]).to.eql(["stopped", JSON.parse(other.value).worker]);
        expect(scripts[1].requests).to.have.length(3);
      }),
    );
  });
}

describe("a batch in the library", () => {
  withSharedWorkers();
  it(
    "stops at its signal, and resumes by name",
    withManager("thread", async ({ model, manager }) => {
      const scripts = [model.script("a"), model.script(inOrder(never, "b"))];
      const controller = new AbortController();
      const tasks = async function* () {
        yield* tasksOf(scripts);
      };
      const results = manager.batch(tasks(), { name: "pair", signal: controller.signal, runsPerWorker: 2 });
      expect((await results.next()).value).to.include({ key: 1, value: "a" });
      await scripts[1].request();
      controller.abort();
      expect((await rejection(results.next())).code).to.equal("CANCELLED");
      expect((await byKey(manager.batch(tasks(), { name: "pair" }))).map(({ value }) => value)).to.eql(["a", "b"]);
      expect(scripts[0].requests).to.have.length(1);
    }),
  );

  it(
    "rides out a storm of 429s, and waits as long as it is told",
    withManager("thread", async ({ model, manager }) => {
      const WIDTH = 16;
      const storm = latch({ status: 429, headers: { "retry-after": "1" } });
      const script = model.script(() => (script.requests.length > WIDTH ? "done" : storm()));
      const results = byKey(
        manager.batch(tasksOf(Array(40).fill(script)), { concurrency: WIDTH, runsPerWorker: WIDTH }),
      );
      await script.request(WIDTH - 1);
      const refusedAt = performance.now();
      storm.open();
      expect((await results).map(({ value }) => value)).to.eql(Array(40).fill("done"));
      expect(script.requests).to.have.length(40 + WIDTH);
      expect(script.requests[WIDTH].at - refusedAt).to.be.at.least(990);
    }),
  );
});
