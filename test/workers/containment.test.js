import { expect } from "chai";
import { sharedPi } from "../support/hooks.js";
import { eventually, isRunning } from "../support/processes.ts";
import { bash, echoTool, fault } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

for (const worker of ["thread", "process"]) {
  describe(`what a run leaves in a ${worker}`, () => {
    const t = sharedPi((world) => {
      world.install("faults.js");
      world.write(POOL_SETTINGS, { worker });
    });
    const where = async (...steps) =>
      JSON.parse((await t.pi.foreground(t.model.script(...steps, fault("where"), echoTool))).value);
    const logOf = async (step) =>
      t.world.read("agent/subagents", (await t.pi.foreground(t.model.script(step))).id, "output.log");

    it("a clean run's worker is used again, with the environment restored", async () => {
      const first = await where(bash("true"), fault("leave-env"));
      const second = await where();
      expect(first).to.include({ left: "behind", cwd: t.world.cwd });
      expect(second).to.include({ worker: first.worker }).and.not.have.property("left");
    });

    for (const kind of ["leave-timer", "leave-server"]) {
      it(`${kind} retires the worker, even when unreferenced`, async () => {
        expect((await where(fault(kind))).worker).not.to.equal((await where()).worker);
      });
    }

    it("output goes to the run's log, and never to Pi's streams", async () => {
      expect(await logOf(fault("print"))).to.equal(
        "by console\nby stream\nby descriptor\nby blocking command\nby command\n",
      );
      expect(t.pi.events.filter(({ type }) => type === "stray_output")).to.eql([]);
      expect(t.pi.stderr).to.equal("");
    });

    it("the log is bounded", async () => {
      expect(await logOf(fault("flood")))
        .to.have.length.within(2 ** 20, 2 ** 20 + 100)
        .and.contain("The log is full");
    });

    it("an idle worker retires", async () => {
      t.world.write(POOL_SETTINGS, { worker, idleWorkerMs: 1 });
      const first = await where();
      if (worker === "process") await eventually(() => !isRunning(first.pid));
      await eventually(async () => (await where()).worker !== first.worker);
    });
  });
}
