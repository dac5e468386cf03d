import { chmodSync, existsSync, mkdirSync, readdirSync } from "node:fs";
import { expect } from "chai";
import { cli } from "../../support/cli.ts";
import { rejection } from "../../support/hooks.js";
import { isRunning, pidFile } from "../../support/processes.ts";
import { withRepository } from "../../support/repository.js";
import { storeRun } from "../../support/stored-runs.ts";
import { POOL_SETTINGS } from "../../support/world.ts";
import { outcomesOf } from "./setting.js";

describe("the test of a merged result", () => {
  const t = {};
  const { inWorktree } = withRepository((shared) => Object.assign(t, shared));
  const apply = (runs, options) => t.manager.apply({ ids: runs.map(({ id }) => id), ...options }, t.context);
  const commit = (files) => {
    for (const [path, text] of Object.entries(files)) t.world.write(`project/${path}`, text);
    t.world.commit();
  };
  async function runIn(directory, command) {
    const run = await inWorktree(command, { cwd: t.world.path("project", directory) });
    expect(run.state, run.error?.message).to.equal("completed");
    return run;
  }

  it("has nothing that a run or an earlier test left in the pooled worktree", async () => {
    commit({ ".gitignore": "node_modules\ndist\n", "node_modules/dep": "original\n" });
    const litter = "echo edited > node_modules/dep; mkdir -p dist; touch dist/old";
    t.world.write(POOL_SETTINGS, { verify: "test -e dist/old" });
    const run = await runIn("", `touch a; ${litter}`);
    const [refusal] = await apply([run], { verify: "test ! -e a || test -e dist/old" });
    expect(refusal.reason).to.contain("breaks the merged result");

    const verify = `grep original node_modules/dep && test ! -e dist -a ! -e stray && { ${litter}; touch stray; }`;
    expect(outcomesOf(await apply([run], { verify, dryRun: true }))).to.eql(["applied"]);
    expect(outcomesOf(await apply([run], { verify }))).to.eql(["applied"]);
  });

  it("installs again, since the install command may have built other sources", async () => {
    commit({ ".gitignore": "built\n", source: "old\n" });
    t.world.write(POOL_SETTINGS, { worktreeSetup: { install: "cp source built" } });
    const run = await runIn("", "echo new > source");
    expect(outcomesOf(await apply([run], { verify: "cmp source built" }))).to.eql(["applied"]);
  });

  it("runs in each directory, and names the command and the directory that failed", async () => {
    commit({ "a/check.sh": "true\n", "b/check.sh": "! { [ -e x ] && [ -e y ]; }\n" });
    t.world.write(POOL_SETTINGS, { verify: "sh check.sh" });
    const runs = [await runIn("a", "touch n"), await runIn("b", "touch x"), await runIn("b", "touch y")];
    const given = await apply(runs, { verify: "test ! -e y", dryRun: true });
    expect(given[2].reason).to.contain("`test ! -e y`, run in b/, exited with code 1");
    const resolved = await apply(runs);
    expect(outcomesOf(resolved)).to.eql(["applied", "applied", "refused"]);
    expect(resolved[2].reason).to.contain("`sh check.sh`, run in b/, exited with code 1");
  });

  it("blames no tree for lacking a directory that a run makes, and the run that removes one", async () => {
    commit({ "check.sh": "test ! -e bad\n", "old/check.sh": "true\n" });
    mkdirSync(t.world.path("project/new"));
    const runs = [
      await storeRun(t, "touch bad"),
      await runIn("new", "echo true > check.sh"),
      await runIn("old", "touch ../fine"),
      await storeRun(t, "rm -r old"),
    ];
    const resolved = await apply(runs, { verify: "sh check.sh", includeFlagged: true });
    expect(outcomesOf(resolved)).to.eql(["refused", "applied", "applied", "refused"]);
    expect(resolved[3].reason).to.contain("run in old/, could not be run, since that directory has been removed");
  });

  it("uses Pi's shell and the project's prefix, and redirects the checkout's path", async () => {
    const settings = t.world.read("agent/settings.json");
    const shellPath = t.world.write("shell", '#!/bin/sh\nOWN_SHELL=yes exec bash "$@"\n');
    chmodSync(shellPath, 0o755);
    commit({ ".pi/settings.json": { shellCommandPrefix: "PREFIXED=yes" } });
    const run = await storeRun(t, "touch a");
    t.world.write("agent/settings.json", { ...JSON.parse(settings), shellPath });
    const verify = `test "$OWN_SHELL $PREFIXED" = "yes yes" -a -e ${t.world.cwd}/a`;
    const resolved = await apply([run], { verify }).finally(() => t.world.write("agent/settings.json", settings));
    expect(outcomesOf(resolved)).to.eql(["applied"]);
  });

  it("has a time limit, keeps both ends of a long output, and ends what the command left", async () => {
    const run = await storeRun(t, "touch a");
    const { file, pid } = pidFile(t.world);
    const verify = `test -e a || exit 0; setsid sleep 600 & echo $! > ${file}; seq 100000; exit 1`;
    const [{ output }] = await apply([run], { verify });
    expect(output).to.match(/^1\n2\n.*bytes left out.*\n100000\n$/s);
    expect(isRunning(await pid)).to.equal(false);

    t.world.write(POOL_SETTINGS, { verifyTimeoutMs: 50 });
    const { message } = await rejection(apply([run], { verify: "sleep 600" }));
    expect(message).to.contain("took longer than its verifyTimeoutMs of 50");
  });

  it("does not let the code under test act as the user", async () => {
    const run = await storeRun(t, "touch a");
    const log = t.world.path("log");
    const other = await runIn("", "touch b");
    const verify = `for verb in stop apply discard undo; do subagents $verb ${other.id}; done 2> ${log}; true`;
    await apply([run], { verify });
    const said = t.world.read("log");
    expect(said.match(/A verify command may not start or control runs/g), said).to.have.length(4);
  });

  it("is cleaned up by the next manager after a kill", async () => {
    const run = await storeRun(t, "touch a");
    const { file, pid } = pidFile(t.world);
    const killed = cli(t.world, [
      "apply",
      run.id,
      "--verify",
      `setsid sh -c 'echo $$ > ${file}; exec sleep 600' & wait`,
    ]);
    const server = await pid;
    killed.kill("SIGKILL");
    await killed;
    expect(t.world.git("for-each-ref")).to.contain("subagent-test");

    await cli(t.world, ["list"]);
    expect(isRunning(server)).to.equal(false);
    expect(t.world.git("for-each-ref")).not.to.contain("subagent-test");
    expect(readdirSync(t.world.path("agent/subagents/worktrees")).join()).not.to.match(/lease-|subagent-test/);
    expect(existsSync(t.world.path("project/a"))).to.equal(false);
  });
});
