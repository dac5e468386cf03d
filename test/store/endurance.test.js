import { linkSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import { execa } from "execa";
import { createSubagentManager } from "../../lib/index.ts";
import { Database } from "../../lib/store/database/database.ts";
import { newOwner } from "../../lib/system/processes/owners.ts";
import { cli, jsonLines } from "../support/cli.ts";
import { inWorld, rejection } from "../support/hooks.js";
import { isolate } from "../support/library.ts";
import { call, never } from "../support/steps.ts";
import { PACKAGE } from "../support/world.ts";

const manyTasks = (count) => Array.from({ length: count }, (_, n) => ({ prompt: `Answer ${n}.` }));
const program = (world, body) =>
  world.write(
    "program.mjs",
    `import { createSubagentManager } from "${PACKAGE}/dist/index.js";\nconst manager = createSubagentManager();\n${body}`,
  );
const node = ({ cwd, env }, ...command) =>
  execa(command[0], command.slice(1), { cwd, env, extendEnv: false, reject: false });
const canUnshare = (await execa("unshare", ["-rpfm", "--mount-proc", "true"], { reject: false })).exitCode === 0;

describe("a batch whose manager goes", () => {
  it(
    "leaves Pi alive after /new, and resumes",
    inWorld(async (world, model) => {
      const late = model.scriptFor("Answer 20.", "ok");
      world.write("project/tasks.jsonl", jsonLines(manyTasks(100)));
      const pi = await world.startPi();
      await pi.prompt("/subagents batch tasks.jsonl --out out.jsonl --runs-per-worker 8");
      await late.request();
      await pi.send({ type: "new_session" });
      const resumed = await cli(world, ["batch", "tasks.jsonl", "--out", "out.jsonl", "--runs-per-worker", "8"]);
      expect(resumed.exitCode).to.equal(0);
      expect(resumed.stderr).to.match(/already settled/);
      expect(await pi.quit()).to.equal(0);
    }),
  );

  it(
    "can be disposed from inside its own loop, and obeys either signal",
    inWorld(async (world) => {
      isolate(world);
      const manager = createSubagentManager({ cwd: world.cwd });
      const signals = [new AbortController().signal, AbortSignal.abort()];
      const aborted = manager.batch(manyTasks(2), { signal: signals[0] }, { signal: signals[1] });
      expect((await rejection(aborted.next())).code).to.equal("CANCELLED");
      const loop = async () => {
        for await (const _ of manager.batch(manyTasks(50), { name: "cut", runsPerWorker: 8 })) await manager.dispose();
      };
      expect((await rejection(loop())).code).to.equal("CANCELLED");
    }),
  );

  it(
    "can be pruned if it had no name",
    inWorld(async (world, model) => {
      const script = model.script(never);
      const doomed = node(
        world,
        process.execPath,
        program(world, `await manager.batch([{ prompt: "${script.prompt}" }]).next();`),
      );
      await script.request();
      doomed.kill("SIGKILL");
      await doomed;
      expect((await cli(world, ["prune", "--keep", "0"])).stdout).to.equal("Deleted 1 run.");
    }),
  );
});

describe("awkward surroundings", () => {
  it(
    "a result nested too deeply fails its run",
    inWorld(async (world, model) => {
      const deep = JSON.parse(`${'{"a":'.repeat(2500)}1${"}".repeat(2500)}`);
      model.fallback = call("workflow_result", deep);
      const { stdout } = await cli(world, ["batch", "-", "--output-schema", '{"type":"object"}'], {
        input: jsonLines(manyTasks(1)),
      });
      expect(JSON.parse(stdout).state).to.equal("failed");
    }),
  );

  it(
    "--out is never a link to the input",
    inWorld(async (world) => {
      const input = world.write("project/tasks.jsonl", jsonLines(manyTasks(1)));
      for (const link of [linkSync, symlinkSync]) {
        link(input, world.path("project", link.name));
        expect((await cli(world, ["batch", input, "--out", link.name, "--fresh"])).stderr).to.contain("a link to");
      }
      expect(world.read(input)).to.equal(jsonLines(manyTasks(1)));
    }),
  );

  it(
    "a failure to open the user's Pi is not remembered",
    inWorld(async (world) => {
      isolate(world);
      world.write("agent/trust.json", "{");
      const manager = createSubagentManager({ cwd: world.cwd });
      const request = { prompt: "Answer.", mode: "foreground" };
      await rejection(manager.run(request));
      world.remove("agent/trust.json");
      expect((await manager.run(request).finally(() => manager.dispose())).value).to.equal("ok");
    }),
  );

  it(
    "a run and a batch from a container that has gone can be released",
    inWorld(async (world) => {
      const [id, owner] = [crypto.randomUUID(), { ...newOwner(), namespace: "pid:[1]" }];
      const record = {
        id,
        state: "running",
        mode: "background",
        startedAt: 1,
        sequence: 0,
        attempts: 1,
        progress: {},
        owner,
      };
      world.write(`agent/subagents/${id}/status.json`, { format: 1, ...record });
      const { db: store } = await Database.open(world.path("agent/subagents/store"));
      await store.putAll([[["batch", "held"], { owner, isFinished: false }]]);
      await store.close();
      const state = async () => JSON.parse((await cli(world, ["show", id, "--json"])).stdout).state;
      expect(await state()).to.equal("running");
      expect(JSON.parse((await cli(world, ["release", id, "--json"])).stdout)).to.eql({
        runs: [id],
        batches: ["held"],
      });
      expect(await state()).to.equal("failed");
    }),
  );

  (canUnshare ? it : it.skip)(
    "a store that another container has open under our pid, or that is read-only, is named as such",
    inWorld(async (world) => {
      const contained = ["unshare", "-rpfm", "--mount-proc", "--kill-child"];
      const holder = node(
        world,
        ...contained,
        process.execPath,
        program(world, "await manager.inspect({}); console.log(); process.stdin.resume();"),
      );
      await holder[Symbol.asyncIterator]().next();
      const list = [process.execPath, `${PACKAGE}/dist/cli.js`, "list"];
      expect((await node(world, ...contained, ...list)).stderr).to.contain("under the same pid, 1,");
      holder.kill("SIGKILL");
      await holder;
      const readOnly = ['mount --bind -o ro "$0" "$0" && exec "$@"', world.agentDir];
      expect((await node(world, "unshare", "-rm", "sh", "-c", ...readOnly, ...list)).stderr).to.contain("is read-only");
    }),
  );

  it(
    "commands are ended even when descriptors have run out for a while",
    inWorld(async (world) => {
      const script = world.write(
        "starved.mjs",
        `import { spawn } from "node:child_process"; import { closeSync, openSync } from "node:fs";
        import { endCommands } from "${PACKAGE}/lib/system/processes/commands.ts";
        const daemon = spawn("sleep", ["60"], { env: { ...process.env, PI_SUBAGENT_RUN: "starved" }, stdio: "ignore" }).on("exit", (_, signal) => console.log(signal));
        const held = []; try { for (;;) held.push(openSync("/dev/null")); } catch {}
        const ended = endCommands({ runId: "starved", commands: [], since: 0 });
        setImmediate(() => setTimeout(() => held.forEach((fd) => closeSync(fd))));
        await ended; daemon.kill("SIGHUP");`,
      );
      expect(
        (await node(world, "sh", "-c", 'ulimit -n 256; exec "$@"', "sh", process.execPath, script)).stdout,
      ).to.equal("SIGTERM");
    }),
  );
});
