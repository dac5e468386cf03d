import { chmodSync, existsSync, mkdirSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import { expect } from "chai";
import { execa } from "execa";
import { createSubagentManager } from "../../../lib/index.ts";
import { inCluster, turnsOf } from "../../batch/cluster/setting.js";
import { cli, jsonLines } from "../../support/cli.ts";
import { inWorld } from "../../support/hooks.js";
import { isolate } from "../../support/library.ts";
import { findProgram, withBubblewrap } from "../../support/programs.ts";
import { bash, call, echoTool, inOrder, never } from "../../support/steps.ts";
import { POOL_SETTINGS, ROLES } from "../../support/world.ts";

const STRAY = "touch ~/escaped";
const json = async (world, ...args) => JSON.parse((await cli(world, [...args, "--json"])).stdout);
const staysInside = (body) =>
  inWorld(async (world, model) => {
    await withBubblewrap(world);
    await body(world, model);
    expect(existsSync(world.path("escaped"))).to.equal(false);
  });
const wasRefused = ({ requests }) => requests.at(-1).lastToolResult.includes("Read-only file system");

describe("the sandbox holds", () => {
  it(
    "through a detached continuation and the test of a merge, after the role that asked for it has changed",
    staysInside(async (world, model) => {
      world.write(`${ROLES}/boxed.md`, "---\ndescription: Boxed\nsandbox: true\n---\n");
      const first = await json(
        world,
        "run",
        model.script(bash(`echo '${STRAY}; true' > check.sh`), "done").prompt,
        "--role",
        "boxed",
        "--worktree",
        "w",
      );
      world.write(`${ROLES}/boxed.md`, "---\ndescription: Boxed\nsandbox: false\n---\n");
      const later = model.script(bash(STRAY), "done");
      const { id } = await json(world, "continue", first.id, later.prompt, "--detach");
      await cli(world, ["wait", id]);
      expect(wasRefused(later)).to.equal(true);
      expect((await cli(world, ["apply", id, "--verify", "sh check.sh"])).exitCode).to.equal(0);
    }),
  );

  it(
    "when a batch is resumed without the flag",
    staysInside(async (world, model) => {
      const script = model.script(inOrder({ status: 400, text: "refused" }, bash(STRAY)), "done");
      world.write("tasks.jsonl", jsonLines([{ prompt: script.prompt }]));
      for (const flag of ["--sandbox", "--retry-failed"])
        await cli(world, ["batch", "../tasks.jsonl", "--out", "../out.jsonl", flag]);
      expect(wasRefused(script)).to.equal(true);
    }),
  );

  it(
    "against a child run's role and a project that is not approved",
    staysInside(async (world, model) => {
      world.write(POOL_SETTINGS, { maxDepth: 2 });
      world.write("project/.pi/pi-subagent-pool.json", { sandbox: { enabled: false, allowWrite: ["~"] } });
      world.write(`${ROLES}/loose.md`, "---\ndescription: Loose\nsandbox: { allowWrite: ['~'] }\n---\n");
      const child = model.script(bash(STRAY), "done");
      await json(
        world,
        "run",
        model.script(bash(`${STRAY}; subagents run --role loose '${child.prompt}'`), "done").prompt,
        "--sandbox",
      );
      expect(wasRefused(child)).to.equal(true);
    }),
  );

  it(
    "when its manager is killed, which ends all of its processes",
    staysInside(async (world, model) => {
      // The pipe ends when its last writer does, and this writer has neither the run's marker nor its group.
      const pipe = world.path("project/pipe");
      await execa("mkfifo", [pipe]);
      const ended = readFile(pipe, "utf8");
      const script = model.script(bash("exec 3>pipe; echo started >&3; env -i setsid sleep 600 >&3 2>&3 &"), never);
      const command = cli(world, ["run", script.prompt, "--sandbox"]);
      await script.request(1);
      command.kill("SIGKILL");
      expect(await ended).to.equal("started\n");
    }),
  );

  it(
    "as an option of the library, and through a retry",
    staysInside(async (world, model) => {
      isolate(world);
      const manager = createSubagentManager({ cwd: world.cwd });
      const script = model.script(inOrder({ status: 400, text: "refused" }, bash(STRAY)), "done");
      await manager
        .run({ prompt: script.prompt, mode: "foreground", sandbox: true })
        .then(({ id }) => manager.retry({ id }))
        .finally(() => manager.dispose());
      expect(wasRefused(script)).to.equal(true);
    }),
  );

  it(
    "on a system that allows a run no namespaces of its own",
    staysInside(async (world, model) => {
      chmodSync(world.write("bin/nsenter", "#!/bin/sh\nexit 1\n"), 0o755);
      world.env.PATH = `${world.path("bin")}:${world.env.PATH}`;
      world.write(".npm/cached", "good\n");
      world.write(POOL_SETTINGS, { sandbox: { network: false } });
      const script = model.script(bash(`${STRAY}; mkdir $npm_config_cache && echo has a cache`), "done");
      await json(world, "run", script.prompt);
      expect(wasRefused(script)).to.equal(true);
      expect(script.requests[1].lastToolResult).to.contain("has a cache");
    }),
  );

  it(
    "on a node that was started with it, against its batch's allowWrite, and for a continuation at home",
    inCluster(async ({ world, cluster, tasks, results }) => {
      await withBubblewrap(world);
      await cluster.machine("east", ["--sandbox"]);
      world.write(POOL_SETTINGS, { sandbox: { enabled: false, allowWrite: ["~"] } });
      const [script] = tasks([bash(STRAY), "done"]);
      await cluster.batch();
      expect(wasRefused(script)).to.equal(true);
      world.write(POOL_SETTINGS, {});
      const later = world.model.script(bash(STRAY), "done");
      await cli(world, ["continue", results()[0].id, later.prompt]);
      expect(wasRefused(later)).to.equal(true);
    }),
  );

  it(
    "when it is added to a batch whose killed coordinator left tasks on the queue",
    inCluster(async ({ world, cluster, tasks }) => {
      await withBubblewrap(world);
      await cluster.machine("east");
      const scripts = tasks([bash("true"), inOrder(never, bash(STRAY)), "done"], [bash(STRAY), "done"]);
      const first = cluster.batchToKill("--concurrency", "1");
      await scripts[0].request(1);
      first.kill("SIGKILL");
      await first;
      const { exitCode, stderr } = await cluster.batch("--sandbox", "--concurrency", "1");
      expect(exitCode, stderr).to.equal(1);
      expect(stderr).to.contain("was queued with another sandbox");
      expect((await cluster.batch()).exitCode).to.equal(0);
      expect([scripts.map(wasRefused), turnsOf(scripts[0])]).to.eql([
        [true, true],
        [0, 1, 1, 2],
      ]);
    }),
  );

  it(
    "for the test of merged changes, which may write only where all of its runs could",
    staysInside(async (world, model) => {
      world.write(`${ROLES}/wide.md`, "---\ndescription: Wide\nsandbox: { allowWrite: ['~'] }\n---\n");
      const inWorktree = (command, ...flags) =>
        json(world, "run", model.script(bash(command), "done").prompt, "--worktree", "w", ...flags);
      const runs = await Promise.all([
        inWorktree("touch a", "--role", "wide"),
        inWorktree(`echo '${STRAY}; true' > check.sh`, "--sandbox"),
      ]);
      expect((await cli(world, ["apply", ...runs.map(({ id }) => id), "--verify", "sh check.sh"])).exitCode).to.equal(
        0,
      );
    }),
  );

  it(
    "for grep, which leaves out the denied files",
    staysInside(async (world, model) => {
      world.env.PATH += `:${dirname(await findProgram("rg", "ripgrep"))}`;
      for (const name of ["open", "denied"]) world.write(`project/${name}.txt`, `needle ${name}\n`);
      world.write(POOL_SETTINGS, { sandbox: { denyRead: ["denied.txt"] } });
      const script = model.script(call("grep", { pattern: "needle" }), echoTool);
      const { value } = await json(world, "run", script.prompt, "--role", "reviewer");
      expect(value).to.contain("needle open").and.not.contain("denied");
    }),
  );

  it(
    "on a queue's node, and for a continuation at home",
    inCluster(async ({ world, cluster, tasks, results }) => {
      await withBubblewrap(world);
      await cluster.machine("east");
      const [script] = tasks([bash(STRAY), "done"]);
      await cluster.batch("--sandbox");
      const later = world.model.script(bash(STRAY), "done");
      await cli(world, ["continue", results()[0].id, later.prompt]);
      expect([script, later].map(wasRefused)).to.eql([true, true]);
    }),
  );
});

describe("a machine without a working sandbox", () => {
  for (const [name, program, remedy] of [
    ["has no bubblewrap", undefined, /no bwrap on PATH. Install bubblewrap 0.8/],
    ["has an old one", "echo bubblewrap 0.6.1", /is version 0.6. Install.*conda-forge/],
    [
      "forbids user namespaces",
      "echo 'setting up uid map: Permission denied' >&2; exit 1",
      /uid map.*AppArmor.*userns/,
    ],
    [
      "has one that confines nothing",
      'while [ $# != 0 -a "$1" != -- ]; do shift; done; shift; exec "$@"',
      /let a command write outside/,
    ],
  ]) {
    it(
      `refuses the launch if it ${name}`,
      inWorld(async (world, model) => {
        mkdirSync(world.path("bin"));
        if (program) chmodSync(world.write("bin/bwrap", `#!/bin/sh\n${program}\n`), 0o755);
        world.env.PATH = world.path("bin");
        const script = model.script("done");
        const { exitCode, stderr } = await cli(world, ["run", script.prompt, "--sandbox"]);
        expect(stderr).to.match(remedy);
        expect([exitCode, script.requests.length]).to.eql([2, 0]);
      }),
    );
  }
});
