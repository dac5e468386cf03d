import { expect } from "chai";
import which from "which";
import { jsonLines, resultsIn } from "./support/cli.ts";
import { isRunning, pidFile } from "./support/processes.ts";
import { bash, echoTool } from "./support/steps.ts";
import { POOL_SETTINGS, World } from "./support/world.ts";

const bun = which.sync("bun", { nothrow: true });

(bun ? describe : describe.skip)("Pi on Bun, where bun is on the PATH", () => {
  let world;
  let pi;
  before(async () => {
    world = await World.create();
    // A world starts Pi with the runtime of the tests.
    const node = process.execPath;
    process.execPath = bun;
    pi = await world.startPi().finally(() => {
      process.execPath = node;
    });
  });
  after(() => world.close());

  for (const worker of ["thread", "process"]) {
    describe(`in a ${worker}`, () => {
      before(() => world.write(POOL_SETTINGS, { worker }));

      it("runs", async () => {
        const run = await pi.foreground(world.model.script(bash('"$PI_SUBAGENTS_NODE" -p "typeof Bun"'), echoTool));
        expect(run).to.eql({ id: run.id, state: "completed", value: "object\n" });
      });

      it("saves a worktree", async () => {
        const run = await pi.foreground(world.model.script(bash("echo new > new.txt"), "done"), { worktree: "bun" });
        expect(run.changes?.files, JSON.stringify(run)).to.eql(["new.txt"]);
        expect(world.git("status", "--porcelain")).to.equal("");
      });

      it("stops a run and its command", async () => {
        const { file, pid } = pidFile(world);
        const id = await pi.background(world.model.script(bash(`echo $$ > ${file}; exec sleep 60`)));
        await pid;
        expect((await pi.call("stop", { id })).state).to.equal("stopped");
        expect(isRunning(await pid)).to.equal(false);
      });

      it("runs a batch from Pi's shell", async () => {
        const tasks = ["a", "b", "c"].map((key) => ({
          key,
          prompt: world.model.script(bash(`echo ${key}`), echoTool).prompt,
        }));
        const file = world.write(`${worker}.jsonl`, jsonLines(tasks));
        const [{ text }] = await pi.calls([
          ["bash", { command: `subagents batch ${file} --runs-per-worker 3 --out ${file}.out` }],
        ]);
        expect(
          resultsIn(world.read(`${file}.out`)).map(({ value }) => value),
          text,
        ).to.eql(["a\n", "b\n", "c\n"]);
      });
    });
  }

  it("detaches", async () => {
    world.write(POOL_SETTINGS, { detach: true, idleWorkerMs: 0 });
    const run = await pi.settled(await pi.background(world.model.script("done")));
    expect(run).to.include({ state: "completed", value: "done" });
  });
});
