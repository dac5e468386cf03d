import { spawn } from "node:child_process";
import { expect } from "chai";
import { identify } from "../../lib/shared/process-id.ts";
import { isDead, newOwner } from "../../lib/system/processes/owners.ts";
import { inWorld } from "../support/hooks.js";
import { eventually, isRunning, pidFile, processesOf } from "../support/processes.ts";
import { startSession } from "../support/session.js";
import { bash, fault, inOrder, latch, never } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

describe("after kill -9", () => {
  for (const worker of ["thread", "process"]) {
    it(
      `the next manager interrupts a ${worker}'s run and ends its commands`,
      inWorld(async (world, model) => {
        world.install("faults.js");
        world.write(POOL_SETTINGS, { worker });
        const doomed = await world.startPi();
        const { file, pid } = pidFile(world);
        const started = { text: "Started.", ...bash(`setsid sleep 60 >/dev/null 2>&1 & echo $! > ${file}`) };
        const id = await doomed.background(model.script(inOrder(started, "redone"), fault("spin")));
        await doomed.inspectUntil(id, ({ progress }) => progress.activity?.text === "fault");
        await doomed.call("steer", { id, message: "unheard" });
        await doomed.kill();
        const command = await pid;
        await eventually(() => processesOf(world).every((other) => other === command));

        const next = await startSession(world);
        const run = await next.inspect(id);
        expect(run).to.deep.nested.include({
          "error.code": "INTERRUPTED",
          partial: "Started.",
          undelivered: ["unheard"],
        });
        expect(run.error.message).to.contain("interrupted");
        expect(run.progress.accounting.input).to.equal(200);
        expect(isRunning(command)).to.equal(false);
        expect((await next.settled((await next.call("retry", { id })).id)).value).to.equal("redone");
      }),
    );
  }

  it(
    "an outcome that was committed stands",
    inWorld(async (world, model) => {
      world.install("faults.js");
      world.write(POOL_SETTINGS, { stopGraceMs: 600_000 });
      const [doomed, watcher] = await Promise.all([world.startPi(), startSession(world)]);
      const id = await doomed.background(model.script(fault("hang-at-shutdown"), "the result"));
      await watcher.settled(id);
      await doomed.kill();
      expect(await watcher.inspect(id)).to.include({ state: "completed", value: "the result" });
      expect(JSON.parse(world.read("agent/subagents", id, "result.json"))).to.equal("the result");
    }),
  );

  it(
    "a watching Pi leaves a live owner's runs alone, and reconciles them once it dies",
    inWorld(async (world, model) => {
      const [owner, watcher] = await Promise.all([world.startPi(), startSession(world)]);
      const answer = latch("kept");
      const [kept, lost] = [await owner.background(model.script(answer)), await owner.background(model.script(never))];
      expect((await watcher.call("inspect", {})).map(({ state }) => state)).to.eql(["running", "running"]);
      expect(await watcher.refusal("stop", { id: lost })).to.contain(`pid ${owner.process.pid}`);
      expect(await watcher.refusal("steer", { id: lost, message: "x" })).to.contain(`pid ${owner.process.pid}`);
      answer.open();
      expect((await watcher.settled(kept)).value).to.equal("kept");
      await owner.kill();
      expect((await watcher.inspect(lost)).error.code).to.equal("INTERRUPTED");
    }),
  );
});

describe("after a second kill -9, during reconciliation", () => {
  it(
    "commands that are older than the last owner still end",
    inWorld(async (world) => {
      const id = crypto.randomUUID();
      const { pid } = spawn("sleep", ["60"], { env: { ...world.env, PI_SUBAGENT_RUN: id } });
      const owner = { ...newOwner(), start: identify(pid, 0).start + 1 };
      const record = {
        id,
        state: "failed",
        mode: "background",
        startedAt: 1,
        sequence: 0,
        attempts: 1,
        progress: {},
        owner,
      };
      world.write(`agent/subagents/${id}/status.json`, { format: 1, ...record });
      await (await startSession(world)).inspect(id);
      expect(isRunning(pid)).to.equal(false);
    }),
  );
});

describe("proof of an owner's death", () => {
  const self = newOwner();
  const unusedPid = 2 ** 22 + 1;
  for (const [what, change, dead] of [
    ["this process", {}, false],
    ["a pid that nothing has", { pid: unusedPid }, true],
    ["a pid that was reused", { start: self.start - 1 }, true],
    ["an earlier boot of this machine", { boot: "earlier" }, true],
    ["an earlier boot of this machine, under another name", { boot: "earlier", host: "other" }, !!self.machine],
    ["another host", { pid: unusedPid, boot: "other", host: "other", machine: undefined }, false],
    ["another machine of the same name", { pid: unusedPid, boot: "other", machine: "other" }, !self.machine],
    ["another container", { pid: unusedPid, namespace: "pid:[1]" }, false],
  ]) {
    it(`${what} is ${dead ? "dead" : "not proved dead"}`, async () =>
      expect(await isDead({ ...self, ...change })).to.equal(dead));
  }
});
