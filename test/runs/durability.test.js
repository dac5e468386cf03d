import { appendFileSync, existsSync } from "node:fs";
import { expect } from "chai";
import * as fc from "fast-check";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld, sharedPi } from "../support/hooks.js";
import { eventually, isRunning, processesOf } from "../support/processes.ts";
import { bash, call, echoTool, fault, inOrder, latch, never } from "../support/steps.ts";
import { POOL_SETTINGS, ROLES } from "../support/world.ts";

const COMMAND = ["batch", "../tasks.jsonl", "--out", "../out.jsonl"];
const TOOL_TURNS = 3;
const turnsAsked = ({ requests }) => requests.map(({ turn }) => turn);
/** Holds the run still between two turns, or at its very end, and notes its process. */
const PAUSE = `import { existsSync, writeFileSync } from "node:fs";
export default (pi) => {
  const pause = async (point) => {
    writeFileSync(process.env.HOME + "/worker", String(process.pid));
    if (!existsSync(process.env.HOME + "/pause-" + point) || existsSync(process.env.HOME + "/paused")) return;
    writeFileSync(process.env.HOME + "/paused", "");
    await new Promise(() => {});
  };
  pi.on("turn_start", () => pause("never"));
  pi.on("turn_end", ({ turnIndex }) => pause(turnIndex));
};`;

describe("a task that is killed", () => {
  const points = ["in a request", "in a tool", "between turns", "after its answer", "in the save"];
  const cases = points.flatMap((point) => ["batch", "pool"].map((victim) => ({ point, victim }))).slice(0, -1);
  let draws;
  before(async () => {
    draws = await fc.sample(fc.record({ turn: fc.nat(TOOL_TURNS - 1), isListed: fc.boolean() }), {
      seed: 14,
      numRuns: cases.length,
    });
  });

  for (const [at, { point, victim }] of cases.entries()) {
    it(
      `${point}, with its ${victim}, repeats nothing and loses nothing`,
      inWorld(async (world, model) => {
        const { turn, isListed } = draws[at];
        const hold = `[ -e "$HOME/paused" ] || { touch "$HOME/paused"; sleep 60; }`;
        const steps = Array.from({ length: TOOL_TURNS }, (_, n) =>
          bash(`echo ${n} | tee -a "$HOME/ran" >> notes${point === "in a tool" && n === turn ? `; ${hold}` : ""}`),
        );
        if (point === "in a request") steps[turn] = inOrder(() => never(world.write("paused", "")), steps[turn]);
        if (point === "between turns") world.write(`pause-${turn}`, "");
        if (point === "after its answer") world.write(`pause-${TOOL_TURNS}`, "");
        if (point === "in the save") {
          world.write("project/.gitattributes", "notes filter=slow\n");
          world.git("config", "filter.slow.clean", `${hold}; cat`);
        }
        world.write("agent/extensions/pause.js", PAUSE);
        const script = model.script(...steps, "done");
        world.write("tasks.jsonl", jsonLines([{ prompt: script.prompt, worktree: "work" }]));

        let invocation = cli(world, COMMAND);
        await eventually(() => existsSync(world.path("paused")));
        process.kill(victim === "batch" ? invocation.pid : Number(world.read("worker")), "SIGKILL");
        if (victim === "batch") {
          await invocation;
          if (isListed) await cli(world, ["list"]);
          invocation = cli(world, COMMAND);
        }
        expect((await invocation).exitCode).to.equal(0);

        const [result, ...others] = resultsIn(world.read("out.jsonl"));
        expect([result.value, others, result.accounting.input]).to.eql(["done", [], 100 * (TOOL_TURNS + 1)]);
        expect(turnsAsked(script)).to.eql([0, 1, 2, 3, ...(point === "in a request" ? [turn] : [])].sort());
        expect([world.read("ran"), world.git("show", `${result.changes.branch}:notes`)]).to.eql([
          "0\n1\n2\n",
          "0\n1\n2",
        ]);
        expect(world.git("branch", "--list", "subagent-*").split("\n")).to.have.length(1);
        if (point === "in a tool") expect(script.requests[turn + 1].lastToolResult).to.contain("was interrupted");
      }),
    );
  }

  it(
    "goes on after Ctrl-C and a torn line, with its budget, and starts afresh once discarded",
    inWorld(async (world, model) => {
      const touch = (n) => `touch made "$HOME/began-${n}"; sleep 60`;
      const scripts = [0, 1].map((n) => model.script(inOrder(bash(touch(n)), "afresh"), bash("true"), "over budget"));
      world.write(POOL_SETTINGS, { budget: { maxTurns: 2 } });
      world.write(
        "tasks.jsonl",
        jsonLines(scripts.map(({ prompt }, n) => ({ prompt, label: `${n}`, worktree: "work" }))),
      );
      const first = cli(world, COMMAND);
      await eventually(() => [0, 1].every((n) => existsSync(world.path(`began-${n}`))));
      first.kill("SIGINT");
      await first;
      const [kept, discarded] = JSON.parse((await cli(world, ["list", "--json"])).stdout).sort(
        (a, b) => a.label - b.label,
      );
      appendFileSync(world.path("agent/subagents", kept.id, "transcript.jsonl"), '{"type":"mess');
      await cli(world, ["discard", discarded.id]);
      await cli(world, COMMAND);
      const results = resultsIn(world.read("out.jsonl"));
      expect(results[0]).to.deep.nested.include({
        id: kept.id,
        "error.code": "BUDGET_EXHAUSTED",
        "changes.files": ["made"],
      });
      expect(scripts[0].requests[1].lastToolResult).to.contain("was interrupted");
      expect(results[1].value).to.equal("afresh");
    }),
  );
});

describe("a run in Pi", () => {
  const t = sharedPi((world) => {
    world.install("faults.js");
    world.write(`${ROLES}/patient.md`, "---\nretryFrom: lastTurn\n---\n");
    world.write(`${ROLES}/thrifty.md`, "---\nfallbackModels: nowhere/none, mock/cheap\n---\n");
  });
  const whereOf = (script) => script.request(1).then(({ lastToolResult }) => JSON.parse(lastToolResult));

  it("outlives a neighbour's segfault with its ID, its steering and no retry", async () => {
    const script = t.model.script(
      bash("true"),
      inOrder(never, ({ users }) => users.slice(1).join()),
    );
    const id = await t.pi.background(script);
    await script.request(1);
    await t.pi.call("steer", { id, message: "unheard" });
    const cause_ = t.model.script(fault("segv"));
    expect((await t.pi.foreground(cause_)).error.message).to.match(/SIGSEGV.*during the tool "fault"/);
    expect(await t.pi.settled(id)).to.include({ value: "unheard", attempts: 1 });
    expect([turnsAsked(script), turnsAsked(cause_)]).to.eql([[0, 1, 1], [0]]);
  });

  it("keeps the result of a call that finished beside one that was cut", async () => {
    const calls = { calls: [...bash("echo finished").calls, ...bash("sleep 60").calls] };
    const results = ({ body }) => JSON.stringify(body.messages.filter(({ role }) => role === "tool"));
    const id = await t.pi.background(t.model.script(calls, results));
    await eventually(async () => (await t.pi.inspect(id)).progress.toolCalls[0]?.state === "completed");
    await t.pi.foreground(t.model.script(fault("segv")));
    const [first, second] = JSON.parse((await t.pi.settled(id)).value);
    expect(first.content.trim()).to.equal("finished");
    expect(second.content).to.contain("was interrupted");
  });

  it("moves to a process of its own when the blame is unclear, and fails if it dies there", async () => {
    const innocent = t.model.script(inOrder(never, fault("where")), echoTool);
    const id = await t.pi.background(innocent);
    await innocent.request();
    const killer = t.model.script(bash("kill -9 $PPID"), bash("kill -9 $PPID"), "unreached");
    expect((await t.pi.foreground(killer)).error.code).to.equal("WORKER_CRASHED");
    expect(JSON.parse((await t.pi.settled(id)).value).worker).to.match(/\/0$/);
    expect(turnsAsked(killer)).to.eql([0, 1]);
  });

  it("keeps its conversation over a retry, with retryFrom", async () => {
    const script = t.model.script(bash("true"), inOrder({ status: 500 }, "done"));
    const { id } = await t.pi.foreground(script, { role: "patient", retries: 1 });
    expect(await t.pi.inspect(id)).to.include({ value: "done", attempts: 2 });
    expect([turnsAsked(script), script.requests[2].users.length]).to.eql([[0, 1, 1], 1]);
  });

  for (const refusal of [{ status: 429, text: "insufficient_quota" }, { status: 503 }, { status: 404 }]) {
    it(`hands its conversation to a fallback model after a ${refusal.status}`, async () => {
      const script = t.model.script(bash("true"), ({ body }) => (body.model === "main" ? refusal : "rescued"));
      const { value, warnings } = await t.pi.foreground(script, { role: "thrifty" });
      expect([value, turnsAsked(script)]).to.eql(["rescued", [0, 1, 1]]);
      expect(warnings.join("\n")).to.match(/nowhere\/none.*\nmock\/cheap took over, since mock\/main/);
    });
  }

  it("shares a worker with runsPerWorker", async () => {
    t.world.write(POOL_SETTINGS, { runsPerWorker: 2 });
    const end = latch("done");
    const scripts = [0, 1].map(() => t.model.script(fault("where"), end));
    const ids = [await t.pi.background(scripts[0]), await t.pi.background(scripts[1])];
    const [first, second] = await Promise.all(scripts.map(whereOf));
    expect([first.worker, first.pid === t.pi.process.pid]).to.eql([second.worker, false]);
    end.open();
    for (const id of ids) await t.pi.settled(id);
    t.world.remove(POOL_SETTINGS);
  });

  it("is finished by `continue` after Pi was killed, and its pool went with Pi", async () => {
    const steps = [fault("where"), bash("echo one > one"), inOrder(never, call("workflow_result", { n: 1 }))];
    const script = t.model.script(...steps);
    const id = await t.pi.background(script, { worktree: "work", outputSchema: { type: "object" } });
    await script.request(2);
    await t.pi.call("steer", { id, message: "unheard" });
    await t.pi.kill();
    const { pid } = await whereOf(script);
    await eventually(() => !isRunning(pid));

    const run = JSON.parse((await cli(t.world, ["continue", id.slice(0, 8), "--json"])).stdout);
    expect([run.value, run.changes.files, turnsAsked(script)]).to.eql([{ n: 1 }, ["one"], [0, 1, 2, 2]]);
    expect(script.requests[3].users.slice(1).join()).to.match(/^You work in .*,unheard$/);
    expect((await cli(t.world, ["continue", run.id])).stderr).to.contain("Give a message");
  });
});

describe("a thread that cannot be ended", () => {
  it(
    "does not hold up Pi's exit",
    inWorld(async (world, model) => {
      world.install("faults.js");
      world.write(POOL_SETTINGS, { stopGraceMs: 100 });
      const pi = await world.startPi();
      const id = await pi.background(model.script(fault("block-for-good", { file: world.path("pipe") })));
      await eventually(() => existsSync(world.path("pipe")));
      expect([(await pi.call("stop", { id })).state, await pi.quit()]).to.eql(["stopped", 0]);
      await eventually(() => processesOf(world).length === 0);
    }),
  );
});
