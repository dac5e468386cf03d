import { spawn } from "node:child_process";
import { mkdirSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import which from "which";
import { identify } from "../../../lib/shared/process-id.ts";
import { endCommands } from "../../../lib/system/processes/commands.ts";
import { sharedPi } from "../../support/hooks.js";
import { isRunning, pidFile } from "../../support/processes.ts";
import { bash, fault, latch } from "../../support/steps.ts";
import { POOL_SETTINGS } from "../../support/world.ts";

const ESCAPES = {
  nohup: (file) => `nohup sleep 60 >/dev/null 2>&1 & echo $! > ${file}`,
  "a new session": (file) => `setsid sleep 60 >/dev/null 2>&1 & echo $! > ${file}`,
  "an emptied environment": (file) => `env -i "$(command -v sleep)" 60 >/dev/null 2>&1 & echo $! > ${file}`,
  "an ignored SIGTERM": (file) => `(trap '' TERM; exec sleep 60) >/dev/null 2>&1 & echo $! > ${file}`,
};

for (const worker of ["thread", "process"]) {
  describe(`the commands of a ${worker}, on a machine without ps`, () => {
    const t = sharedPi((world) => {
      world.install("faults.js");
      world.write(POOL_SETTINGS, { worker });
      mkdirSync(world.path("bin"));
      for (const name of ["bash", "sleep", "nohup", "setsid", "env"])
        symlinkSync(which.sync(name), world.path("bin", name));
      return { env: { PATH: world.path("bin") } };
    });

    for (const [ending, last] of Object.entries({ completes: "done", crashes: fault("exit") })) {
      it(`are gone when the run ${ending}, and a sibling's are not`, async () => {
        const [own, other] = [Object.keys(ESCAPES).map(() => pidFile(t.world)), pidFile(t.world)];
        const siblingAnswer = latch("done");
        const sibling = await t.pi.background(t.model.script(bash(ESCAPES.nohup(other.file)), siblingAnswer));
        await other.pid;
        await t.pi.foreground(
          t.model.script(...Object.values(ESCAPES).map((command, at) => bash(command(own[at].file))), last),
        );
        const pids = await Promise.all(own.map(({ pid }) => pid));
        expect(Object.keys(ESCAPES).filter((_, at) => isRunning(pids[at]))).to.eql([]);
        expect(isRunning(await other.pid)).to.equal(true);
        siblingAnswer.open();
        await t.pi.settled(sibling);
        expect(isRunning(await other.pid)).to.equal(false);
      });
    }
  });
}

describe("ending commands", () => {
  it("spares a process that only has a recorded pid", async () => {
    const stranger = spawn("sleep", ["60"], { detached: true });
    const { pid, start } = identify(stranger.pid, 0);
    await endCommands({ runId: "a-run", since: 0, commands: [{ pid, start: start - 1 }] });
    expect(isRunning(pid)).to.equal(true);
    await endCommands({ runId: "a-run", since: 0, commands: [{ pid, start }] });
    expect(isRunning(pid)).to.equal(false);
  });
});
