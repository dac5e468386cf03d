import { existsSync } from "node:fs";
import { expect } from "chai";
import { sharedPi } from "../support/hooks.js";
import { isFollowUp } from "../support/pi.ts";
import { isRunning, pidFile } from "../support/processes.ts";
import { bash, echoTool, fault, inOrder, never } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

describe("a worktree's changes", () => {
  const t = sharedPi((world) => {
    world.install("faults.js");
  });

  for (const worker of ["thread", "process"]) {
    describe(`in a ${worker}`, () => {
      before(() => t.world.write(POOL_SETTINGS, { worker }));

      const endedBy = (end) => async (id, script) => {
        await script.request(1);
        await end(id);
      };
      const restartAfter = (end) =>
        endedBy(async () => {
          await end();
          t.pi = await t.world.startPi();
        });

      for (const [ending, last, options, end] of [
        ["completion", "done"],
        ["failure", { status: 400 }],
        ["a crash", fault("exit")],
        ["a timeout", never, { timeoutMs: 2500 }],
        ["a stop", never, {}, endedBy((id) => t.pi.call("stop", { id }))],
        ["shutdown", never, {}, restartAfter(() => t.pi.quit())],
        ["kill -9", never, {}, restartAfter(() => t.pi.kill())],
      ]) {
        it(`survive ${ending}, after the run's commands have ended`, async () => {
          const { file, pid } = pidFile(t.world);
          const writer = `(trap 'echo last words > late.txt; exit' TERM; echo $BASHPID > ${file}; sleep 60 & wait) >/dev/null 2>&1 &`;
          const script = t.model.script(bash(`echo new > new.txt; ${writer} until [ -s ${file} ]; do :; done`), last);
          const id = await t.pi.background(script, { worktree: "fix", ...options });
          await end?.(id, script);
          const { changes, worktree } = await t.pi.settled(id);
          expect([worktree, changes.files, isRunning(await pid)]).to.eql([undefined, ["late.txt", "new.txt"], false]);
          expect(t.world.git("show", `${changes.branch}:new.txt`)).to.equal("new");
          expect(t.world.git("worktree", "list").split("\n")).to.have.length(1);
          expect(t.world.git("status", "--porcelain")).to.equal("");
        });
      }

      it("are named by the follow-up, and span attempts", async () => {
        const script = t.model.script(
          inOrder(bash("touch first"), bash("touch second")),
          inOrder({ status: 500 }, "done"),
        );
        const id = await t.pi.background(script, { worktree: "again", retries: 1 });
        const { message } = await t.pi.event((event) => isFollowUp(event) && event.message.content.includes(id));
        const { changes } = await t.pi.inspect(id);
        expect(changes.files).to.eql(["first", "second"]);
        expect(message.content).to.contain(changes.branch);
      });

      it("leave nothing when there are none", async () => {
        const branches = t.world.git("branch");
        const run = await t.pi.foreground(t.model.script(fault("where"), echoTool), { worktree: "look" });
        expect(run).to.have.keys("id", "state", "value");
        expect(t.world.git("branch")).to.equal(branches);
        expect(JSON.parse(run.value).cwd).to.contain(t.world.path("agent/subagents/worktrees"));
        expect(existsSync(JSON.parse(run.value).cwd)).to.equal(false);
      });
    });
  }
});
