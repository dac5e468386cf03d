import { readdirSync, readFileSync } from "node:fs";
import { expect } from "chai";
import { findSdk, installationOf } from "../../../lib/pi/installation.ts";
import { Pool } from "../../../lib/system/pool/pool.ts";
import { inWorld } from "../../support/hooks.js";
import { eventually, processesOf } from "../../support/processes.ts";
import { call } from "../../support/steps.ts";
import { PACKAGE, POOL_SETTINGS } from "../../support/world.ts";

const SPY = `import { registerHooks } from "node:module";
import { appendFileSync } from "node:fs";
registerHooks({ load: (url, context, next) => (appendFileSync(process.env.HOME + "/modules", url + "\\n"), next(url, context)) });`;

describe("the fast path", () => {
  it(
    "loads no pool, store or second Pi until Pi delegates",
    inWorld(async (world, model) => {
      const pi = await world.startPi({ env: { NODE_OPTIONS: `--import=${world.write("spy.mjs", SPY)}` } });
      await pi.calls([["read", { path: "README.md" }]]);
      expect(world.read("modules"))
        .to.match(/dist\/hosted\.js/)
        .and.not.match(/piscina|lmdb|engine|pi-coding-agent\/dist\/index/);
      expect(readFileSync(`/proc/${pi.process.pid}/maps`, "utf8")).not.to.contain("lmdb");
      await pi.foreground(model.script("done"));
      expect(world.read("modules"))
        .to.match(/piscina/)
        .and.match(/lmdb/)
        .and.not.match(/pi-coding-agent\/dist\/index/);
    }),
  );

  it(
    "runs a dummy attempt without a model, and leaves no file",
    inWorld(async (world) => {
      const pool = new Pool("thread", installationOf(await findSdk(), { agentDir: world.agentDir }).workerModules);
      const lease = await pool.acquire(
        { runsPerWorker: 1, memoryLimitMb: 1024, idleWorkerMs: 0 },
        new AbortController().signal,
      );
      const files = readdirSync(`${PACKAGE}/dist`);
      expect(await lease.worker.remote.warmUp()).to.eql({ state: "completed", value: "Ready." });
      expect(readdirSync(`${PACKAGE}/dist`)).to.eql(files);
      await lease.release(false);
    }),
  );

  it(
    "boots a worker while the model is still writing the call",
    inWorld(async (world, model) => {
      world.write(POOL_SETTINGS, { worker: "process" });
      const pi = await world.startPi();
      const isWorker = (pid) => readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("dist/process.js");
      await pi.prompt(model.script({ ...call("subagents_run", { prompt: "x" }), end: "hang" }).prompt);
      await eventually(() => processesOf(world).some(isWorker));
      expect(pi.events.filter(({ type }) => type === "tool_execution_start")).to.eql([]);
    }),
  );
});
