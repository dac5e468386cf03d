// A day's use, with nothing that only Linux has, so that it can run on every system and runtime.
import { expect } from "chai";
import which from "which";
import { processExists } from "../lib/system/processes/owners.ts";
import { jsonLines, resultsIn } from "./support/cli.ts";
import { eventually, pidFile } from "./support/processes.ts";
import { bash, echoTool } from "./support/steps.ts";
import { POOL_SETTINGS, World } from "./support/world.ts";

const RUNTIMES = { node: process.execPath, bun: which.sync("bun", { nothrow: true }) };
/** Windows starts no program without its own variables. */
const SYSTEM = process.platform === "win32" ? process.env : {};
const inBash = (path) => `'${path.replaceAll("\\", "/")}'`;

for (const [runtime, program] of Object.entries(RUNTIMES)) {
  (program ? describe : describe.skip)(`Pi on ${runtime}`, () => {
    let world;
    let pi;
    before(async () => {
      world = await World.create();
      // A world starts Pi with the runtime of the tests.
      process.execPath = program;
      pi = await world.startPi({ env: { ...SYSTEM, ...world.env } }).finally(() => {
        process.execPath = RUNTIMES.node;
      });
    });
    after(() => world.close());

    for (const worker of ["thread", "process"]) {
      describe(`in a ${worker}`, () => {
        before(() => world.write(POOL_SETTINGS, { worker }));

        it("runs", async () => {
          const command = bash('"$PI_SUBAGENTS_NODE" -p "typeof Bun"');
          const run = await pi.foreground(world.model.script(command, echoTool));
          expect(run).to.eql({ id: run.id, state: "completed", value: runtime === "bun" ? "object\n" : "undefined\n" });
        });

        it("saves a worktree", async () => {
          const script = world.model.script(bash("git mv README.md NOTES.md"), "done");
          const run = await pi.foreground(script, { worktree: "rename" });
          expect(run.changes?.files, JSON.stringify(run)).to.eql(["NOTES.md", "README.md"]);
          expect(world.git("status", "--porcelain")).to.equal("");
        });

        it("stops a run and its command", async () => {
          const { file, pid } = pidFile(world);
          const linger = "require('fs').writeFileSync(process.argv[1], String(process.pid)); setInterval(Date, 1000)";
          const command = `${inBash(RUNTIMES.node)} -e "${linger}" ${inBash(file)}`;
          const id = await pi.background(world.model.script(bash(command)));
          const started = await pid;
          expect((await pi.call("stop", { id })).state).to.equal("stopped");
          await eventually(() => !processExists(started));
        });

        it("runs a batch from Pi's shell", async () => {
          const scriptOf = (key) => world.model.script(bash(`echo ${key}`), echoTool);
          const tasks = ["a", "b", "c"].map((key) => ({ key, prompt: scriptOf(key).prompt }));
          const [file, out] = [world.write(`${worker}.jsonl`, jsonLines(tasks)), world.path(`${worker}-out.jsonl`)];
          const command = `subagents batch ${inBash(file)} --runs-per-worker 3 --out ${inBash(out)}`;
          const [{ isError, text }] = await pi.calls([["bash", { command }]]);
          expect(isError, text).to.equal(false);
          expect(resultsIn(world.read(out)).map(({ value }) => value)).to.eql(["a\n", "b\n", "c\n"]);
        });
      });
    }

    it("detaches a run", async () => {
      world.write(POOL_SETTINGS, { detach: true, idleWorkerMs: 0 });
      const run = await pi.settled(await pi.background(world.model.script("done")));
      expect(run).to.include({ state: "completed", value: "done" });
    });
  });
}
