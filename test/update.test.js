import { readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { coldCli, jsonLines, resultsIn } from "./support/cli.ts";
import { inWorld } from "./support/hooks.js";
import { latch } from "./support/steps.ts";
import { PI_CLI, POOL_SETTINGS } from "./support/world.ts";

const REAL = join(dirname(PI_CLI), "../..");
const UPDATED = "Pi was updated from 90.0.0 to 91.0.0";

/** The real Pi in a folder whose version the test can change. Returns the function that updates it. */
function installPi(world) {
  const manifest = JSON.parse(readFileSync(join(REAL, "package.json"), "utf8"));
  const put = (version) => world.write("pi/package.json", { ...manifest, version });
  world.env.PI_PACKAGE_DIR = dirname(put("90.0.0"));
  symlinkSync(join(REAL, "dist"), world.path("pi/dist"));
  return () => put("91.0.0");
}

describe("when Pi is updated in place", () => {
  it(
    "running attempts finish, nothing new starts, and a restarted Pi has a new detached manager",
    inWorld(async (world, model) => {
      const update = installPi(world);
      const pi = await world.startPi();
      const steps = [latch("here"), latch({ status: 500 }), latch("detached")];
      const scripts = steps.map((step) => model.script(step));
      const ids = [await pi.background(scripts[0]), await pi.background(scripts[1], { retries: 1 })];
      world.write(POOL_SETTINGS, { detach: true, idleWorkerMs: 0 });
      ids.push(await pi.background(scripts[2]));
      await Promise.all(scripts.map((script) => script.request()));
      update();

      expect(await pi.refusal("run", { prompt: "x" })).to.match(new RegExp(`^CONFIG_ERROR: ${UPDATED}.* Restart Pi`));
      const restarted = await world.startPi();
      expect(await restarted.settled(await restarted.background(model.script("new")))).to.include({ value: "new" });

      for (const step of steps) step.open();
      expect(await pi.settled(ids[0])).to.include({ value: "here" });
      expect(await pi.settled(ids[2])).to.include({ value: "detached" });
      const { error } = await pi.settled(ids[1]);
      expect(error.code).to.equal("INTERRUPTED");
      expect(error.message).to.contain(UPDATED);
    }),
  );

  it(
    "a batch finishes what it has begun, and the same command does the rest",
    inWorld(async (world, model) => {
      const update = installPi(world);
      const steps = [latch("a"), latch("b")];
      const scripts = [...steps, "c"].map((step) => model.script(step));
      world.write("project/tasks.jsonl", jsonLines(scripts.map(({ prompt }) => ({ prompt }))));
      const batch = () => coldCli(world, ["batch", "tasks.jsonl", "--out", "out.jsonl", "--concurrency", "2"]);
      const values = () => resultsIn(world.read("project/out.jsonl")).map(({ value }) => value);

      const first = batch();
      await Promise.all([scripts[0].request(), scripts[1].request()]);
      update();
      for (const step of steps) step.open();
      const { exitCode, stderr } = await first;
      expect([exitCode, values()], stderr).to.eql([1, ["a", "b"]]);
      expect(stderr).to.contain(UPDATED);

      expect([(await batch()).exitCode, values()]).to.eql([0, ["a", "b", "c"]]);
      expect(scripts.map(({ requests }) => requests.length)).to.eql([1, 1, 1]);
    }),
  );
});
