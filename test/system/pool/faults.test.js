import { readFileSync } from "node:fs";
import { expect } from "chai";
import { sharedPi } from "../../support/hooks.js";
import { eventually, isRunning, pidFile, processesOf } from "../../support/processes.ts";
import { fault, inOrder, latch } from "../../support/steps.ts";
import { POOL_SETTINGS } from "../../support/world.ts";

const CRASHES = {
  exit: /exited with code 3/,
  throw: /uncaught error \(thrown from a timer\)/,
  reject: /unhandled rejection \(nobody caught this\)/,
  heap: /memory limit/,
  "huge-arrays": /memory limit/,
  buffers: /memory limit/,
  segv: /killed by SIGSEGV/,
  sigkill: /killed by SIGKILL/,
};

for (const worker of ["thread", "process"]) {
  describe(`faults in a ${worker}`, () => {
    const t = sharedPi((world) => {
      world.install("faults.js");
      world.write(POOL_SETTINGS, { worker, stopGraceMs: 200, memoryLimitMb: 300 });
    });
    const siblingAnswer = latch("unharmed");
    let sibling;
    before(async () => {
      const script = t.model.script(siblingAnswer);
      sibling = await t.pi.background(script);
      await script.request();
    });

    for (const [kind, cause] of Object.entries(CRASHES)) {
      it(`${kind} fails the run, says why, and keeps its work`, async () => {
        const run = await t.pi.inspect(
          (await t.pi.foreground(t.model.script({ text: "About to try.", ...fault(kind) }))).id,
        );
        expect(run).to.nested.include({
          "error.code": "WORKER_CRASHED",
          partial: "About to try.",
          "progress.accounting.input": 100,
        });
        expect(run.error.message).to.match(cause).and.contain('during the tool "fault"');
        expect(t.world.read(run.transcriptPath)).to.contain("About to try.");
      });
    }

    for (const kind of ["spin", "regex", "deaf"]) {
      it(`stop ends ${kind}`, async () => {
        const id = await t.pi.background(t.model.script(fault(kind)));
        await t.pi.inspectUntil(id, ({ progress }) => progress.activity?.text === "fault");
        expect((await t.pi.call("stop", { id })).state).to.equal("stopped");
      });
    }

    it("stop ends a blocking call and its command", async () => {
      const { file, pid } = pidFile(t.world);
      const id = await t.pi.background(t.model.script(fault("blocked-call", { file })));
      await pid;
      expect((await t.pi.call("stop", { id })).state).to.equal("stopped");
      expect(isRunning(await pid)).to.equal(false);
    });

    it("a timeout ends an extension that hangs while starting", async () => {
      t.world.write(
        "agent/extensions/stuck.js",
        'export default (pi) => pi.on("session_start", () => new Promise(() => {}));',
      );
      const run = await t.pi.foreground(t.model.script("unreached"), { timeoutMs: 500 });
      t.world.remove("agent/extensions/stuck.js");
      expect(run.error.code).to.equal("AGENT_TIMEOUT");
    });

    for (const kind of ["exit-at-shutdown", "hang-at-shutdown"]) {
      it(`${kind} changes nothing, since the result came first`, async () => {
        expect((await t.pi.foreground(t.model.script(fault(kind), "the result"))).value).to.equal("the result");
      });
    }

    it("a retry gets a new worker, and a command spawned in the fatal tick is gone", async () => {
      const { file, pid } = pidFile(t.world);
      const run = await t.pi.foreground(t.model.script(inOrder(fault("spawn-and-exit", { file }), "recovered")), {
        retries: 1,
      });
      expect(run.value).to.equal("recovered");
      expect(isRunning(await pid)).to.equal(false);
    });

    it("an uncaught error leaves no zombie", async () => {
      const { file, pid } = pidFile(t.world);
      await t.pi.foreground(t.model.script(fault("spawn-and-throw", { file })));
      const stat = `/proc/${await pid}/stat`;
      expect(() => readFileSync(stat)).to.throw(/ENOENT/);
    });

    it("a sibling has lived through all of it", async () => {
      siblingAnswer.open();
      expect((await t.pi.settled(sibling)).value).to.equal("unharmed");
    });

    it("shutdown ends a spinning run", async () => {
      const id = await t.pi.background(t.model.script(fault("spin")));
      await t.pi.inspectUntil(id, ({ progress }) => progress.activity?.text === "fault");
      expect(await t.pi.quit()).to.equal(0);
      expect(JSON.parse(t.world.read("agent/subagents", id, "status.json")).state).to.equal("stopped");
      await eventually(() => processesOf(t.world).length === 0);
    });
  });
}
