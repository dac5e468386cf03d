import { existsSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname } from "node:path";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { eventually, isRunning } from "../support/processes.ts";
import { sharedSession } from "../support/session.js";
import { bash, call, echoTool } from "../support/steps.ts";
import { POOL_SETTINGS, SETTINGS } from "../support/world.ts";

const GOOD = "grep -q good state || { echo not-good-yet; exit 1; }";
const mends = [bash("echo bad > state"), "done", bash("echo good > state"), "mended"];
/** The pid that a command has written there. */
const pidIn = async (world, file) => {
  await eventually(() => existsSync(world.path(file)) && world.read(file).endsWith("\n"));
  return Number(world.read(file));
};

describe("the verify command", () => {
  const t = sharedSession();
  const set = (verify, settings) => t.world.write(POOL_SETTINGS, { verify, ...settings });
  const run = (script, options) => t.pi.foreground(script, { worktree: "work", ...options });

  it("sends a failure back to the same conversation, bounded, and then fails and keeps the changes", async () => {
    set("echo first; seq 100000; printf '\\033[31mlast {{prompt}}'; exit 3", { verifyRounds: 1 });
    const script = t.model.script(bash("echo a > a"), "done", "done again");
    const { error, changes, partial } = await run(script, { retries: 1 });
    expect([error.code, changes.files, partial, script.requests.length]).to.eql([
      "VERIFY_FAILED",
      ["a"],
      "done again",
      3,
    ]);
    expect(error.message).to.match(/exited with code 3.*last {{prompt}}$/s);
    expect(script.requests[2].users[1])
      .to.match(/Output:\nfirst\n.*bytes left out.*\n100000\nlast {{prompt}}$/s)
      .and.have.lengthOf.below(17_000);
  });

  it("holds a run to the scope of the settings and of its role, and needs a worktree for that", async () => {
    set(undefined, { scope: "!README.md", verifyRounds: 0 });
    t.world.write(`${dirname(SETTINGS)}/roles/writer.md`, "---\nscope: *.{md,txt}\n---\nWrite.");
    const script = t.model.script(bash("rm README.md; touch a.txt b.js"), "done");
    const { error } = await run(script, { role: "writer" });
    expect(error.message).to.match(/Outside it:\nREADME.md\nb.js$/);
    const refusal = await run(script, { worktree: undefined }).catch((thrown) => thrown);
    expect(refusal.message).to.contain("needs a worktree");
  });

  it("takes back whatever the command does to the worktree, and ends what it leaves running", async () => {
    const mess = [
      "echo more >> state; chmod +x state; rm README.md; mkdir -p README.md out; echo x > README.md/x; echo x > out/x",
      "echo out > .gitignore; git init -q nested; echo x > nested/x; sleep 600 & echo $! > $HOME/left",
    ];
    set(`test -f secret && grep -q good state; passed=$?; ${mess.join("; ")}; exit $passed`);
    const check = bash(
      "echo good > state; ps -o stat= -p $(cat $HOME/left) | grep -v Z; find . -name .git -prune -o -type f -size +0 -o -name secret -o -name nested | cut -c3-; cat README.md",
    );
    const script = t.model.script(
      bash("echo bad > state; echo secret > .gitignore; touch secret"),
      "done",
      check,
      echoTool,
    );
    const { value, changes, warnings } = await run(script);
    expect(value.split("\n")).to.have.members([
      ".git",
      ".gitignore",
      "README.md",
      "secret",
      "state",
      "A sample project.",
      "",
    ]);
    expect([changes.files, warnings]).to.eql([[".gitignore", "state"], undefined]);
    expect(t.world.git("show", `${changes.branch}:state`)).to.equal("good");
  });

  it("has a time limit, and ends with a stop", async () => {
    const hang = "touch litter; sleep 600 & echo $! > $HOME/$PI_SUBAGENT_RUN; wait";
    set(hang, { verifyRounds: 0, verifyTimeoutMs: 1000 });
    const late = await run(t.model.script("done"));
    expect(late.error.message).to.contain("verifyTimeoutMs of 1000");
    set(hang);
    const id = await t.pi.background(t.model.script(bash("touch own"), "done"), { worktree: "work" });
    const pids = [await pidIn(t.world, late.id), await pidIn(t.world, id)];
    const { state, changes, partial } = await t.pi.call("stop", { id });
    expect([state, changes.files, partial, late.changes]).to.eql(["stopped", ["own"], "done", undefined]);
    expect(pids.map(isRunning)).to.eql([false, false]);
  });

  it("asks for a structured result anew", async () => {
    set(GOOD);
    const submit = (value) => call("workflow_result", { value });
    const script = t.model.script(submit(1), bash("echo good > state"), "Mended.", submit(2));
    expect((await run(script, { outputSchema: { type: "number" } })).value).to.equal(2);
  });

  it("runs again after a steer that arrives meanwhile", async () => {
    set("echo $$ >> $HOME/checks; until test -f $HOME/go; do sleep 0.02; done");
    const id = await t.pi.background(t.model.script("done", "steered"));
    await pidIn(t.world, "checks");
    await t.pi.call("steer", { id, message: "One more thing." });
    t.world.write("go", "");
    expect((await t.pi.settled(id)).value).to.equal("steered");
    expect(t.world.read("checks").trim().split("\n")).to.have.length(2);
  });

  it("waits for a core, outside timeoutMs", async function () {
    const cores = availableParallelism();
    if (cores > 8) return this.skip();
    t.world.write(SETTINGS, { concurrency: 16 });
    set("echo $$ > $HOME/$PI_SUBAGENT_RUN; until test -f $HOME/free; do sleep 0.02; done");
    for (let n = 0; n < cores; n++) await pidIn(t.world, await t.pi.background(t.model.script("done")));
    const timeoutMs = 4000;
    const id = await t.pi.background(t.model.script("waited"), { timeoutMs });
    await t.pi.inspectUntil(id, ({ progress }) => progress.activity?.detail === "waiting for a core");
    // A later run with the same limit shows when that much time has passed.
    expect((await t.pi.foreground(t.model.script({ end: "hang" }), { timeoutMs })).error.code).to.equal(
      "AGENT_TIMEOUT",
    );
    expect(existsSync(t.world.path(id))).to.equal(false);
    t.world.write("free", "");
    expect((await t.pi.settled(id)).value).to.equal("waited");
  });

  it("is run again for an answer whose worker died, which is not paid for again", async () => {
    set("test -f $HOME/died && exit; touch $HOME/died litter; kill -9 $PPID", {
      worker: "process",
      retryFrom: "lastTurn",
    });
    const script = t.model.script("done");
    expect(await run(script, { retries: 1 }))
      .to.include({ value: "done" })
      .and.not.have.property("changes");
    expect([script.requests.length, existsSync(t.world.path("died"))]).to.eql([1, true]);
  });

  it("comes from --verify in Pi's shell, and stays for a retry and a continuation", async () => {
    set(undefined);
    const { prompt } = t.model.script(...mends);
    const flags = `--json --worktree work --verify-rounds 0 --verify '${GOOD}'`;
    const [{ text }] = await t.pi.calls(bash(`subagents run '${prompt}' ${flags} || true`).calls);
    const { id, error } = JSON.parse(text);
    const retried = await t.pi.settled((await t.pi.call("retry", { id })).id);
    const continued = JSON.parse((await cli(t.world, ["continue", id, "--json"])).stdout);
    expect([error, retried.error, continued.error].map(({ code }) => code)).to.eql(Array(3).fill("VERIFY_FAILED"));
    expect((await cli(t.world, ["continue", id, "Mend it."])).stdout).to.equal("mended");
  });
});

describe("--verify", () => {
  it(
    "holds for a detached run, and refuses a bad limit",
    inWorld(async (world, model) => {
      world.write(POOL_SETTINGS, { idleWorkerMs: 1 });
      const args = ["run", model.script(...mends).prompt, "--detach", "--verify", GOOD];
      const { stdout: id } = await cli(world, args);
      expect(JSON.parse((await cli(world, ["wait", id, "--json"])).stdout)[0].value).to.equal("mended");
      expect((await cli(world, [...args, "--verify-rounds", "-1"])).stderr).to.contain("verifyRounds");
    }),
  );

  it(
    "never completes an answer that a killed batch had not verified",
    inWorld(async (world, model) => {
      const script = model.script(...mends);
      world.write("tasks.jsonl", jsonLines([{ prompt: script.prompt, worktree: "work" }]));
      const verify = `test -f $HOME/pid || { touch litter; echo $$ > $HOME/pid; sleep 600; }; ${GOOD}`;
      const args = ["batch", "../tasks.jsonl", "--out", "../out.jsonl", "--verify", verify];
      const first = cli(world, args);
      const pid = await pidIn(world, "pid");
      first.kill("SIGKILL");
      await first;
      await cli(world, args);
      const [{ value, changes }] = resultsIn(world.read("out.jsonl"));
      expect([value, script.requests.length, isRunning(pid)]).to.eql(["mended", 4, false]);
      expect(changes.files).to.eql(["state"]);
    }),
  );
});
