import { createInterface } from "node:readline";
import { expect } from "chai";
import { cli } from "../../support/cli.ts";
import { inWorld } from "../../support/hooks.js";
import { ScriptedModel } from "../../support/model.ts";
import { isFollowUp } from "../../support/pi.ts";
import { eventually, processesOf } from "../../support/processes.ts";
import { startSession } from "../../support/session.js";
import { bash, call, echoTool, latch, never } from "../../support/steps.ts";
import { POOL_SETTINGS, SETTINGS } from "../../support/world.ts";

const ASKS = `export default (pi) => pi.on("tool_call", async ({ input }, { ui }) =>
  input.command?.includes("risky") && !(await ui.confirm("Allow?", input.command)) ? { block: true } : undefined);`;

const LOCK = `export default (pi) => {
  let isLocked = false;
  pi.registerCommand("lock", { handler: async () => void (isLocked = true) });
  pi.on("tool_call", ({ input }) => ({ block: isLocked && input.command?.startsWith("touch") }));
};`;

const detached = (body) =>
  inWorld(async (world, model) => {
    world.write(POOL_SETTINGS, { detach: true, idleWorkerMs: 1 });
    await body(world, model);
  });
const sessionOf = async (pi) => ({ args: ["--session", (await pi.send({ type: "get_state" })).data.sessionFile] });
const json = async (world, ...args) => JSON.parse((await cli(world, [...args, "--json"])).stdout);

describe("work that outlives a restriction in its Pi's memory", () => {
  it(
    "waits for its conversation if it is a detached run, and stops if it is a command",
    detached(async (world, model) => {
      world.write("agent/extensions/lock.js", LOCK);
      const steps = [latch(bash("touch by-run")), latch(bash("touch by-batch"))];
      const [run, task] = steps.map((step) => model.script(step, "done"));
      world.write("tasks.jsonl", JSON.stringify({ prompt: task.prompt }));
      const first = await world.startPi();
      const [id, session] = [await first.background(run), await sessionOf(first)];
      await first.calls(bash("(subagents batch ../tasks.jsonl; echo exit $?) > ../batch.log 2>&1 &").calls);
      await Promise.all([run.request(), task.request()]);
      await first.send({ type: "prompt", message: "/lock" });
      await first.kill();
      for (const step of steps) step.open();

      await eventually(() => world.read("batch.log").includes("exit "));
      expect(world.read("batch.log")).to.match(/This command stops.*lock\.js.*exit 130/s);
      await eventually(async () => (await json(world, "show", id)).progress.activity?.kind === "waiting");
      expect(world.git("status", "--porcelain")).to.equal("");

      const { warnings } = await (await world.startPi(session)).settled(id);
      expect(warnings.join()).to.match(/lock\.js may have held a restriction/);
      expect(world.git("status", "--porcelain")).to.equal("?? by-run");
    }),
  );
});

describe("a detached run", () => {
  it(
    "outlives kill -9, reports and is charged exactly once, and its manager then leaves",
    detached(async (world, model) => {
      const answer = latch("outlived");
      const script = model.script(answer);
      const first = await world.startPi();
      const [id, session] = [await first.background(script), await sessionOf(first)];
      await script.request();
      await first.kill();
      answer.open();
      expect((await json(world, "wait", id))[0].value).to.equal("outlived");
      await eventually(() => processesOf(world).length === 0);

      for (const isFirstTime of [true, false]) {
        const resumed = await world.startPi(session);
        if (isFirstTime) await resumed.event(isFollowUp);
        await resumed.calls([["read", { path: "README.md" }]]);
        expect(resumed.followUps().filter((text) => text.includes(id))).to.have.length(Number(isFirstTime));
        await resumed.quit();
      }
      expect(world.read(session.args[1]).match(/"kind":"subagent"/g)).to.have.length(1);
    }),
  );

  it(
    "shows its changes as soon as it shows that it has settled",
    detached(async (world, model) => {
      // A filter makes the save slow enough to be seen.
      world.write("project/.gitattributes", "made filter=slow\n");
      world.git("config", "filter.slow.clean", "sleep 0.5; cat");
      const pi = await startSession(world);
      const id = await pi.background(model.script(bash("echo new > made"), "done"), { worktree: "w" });
      expect((await pi.settled(id)).changes?.files).to.eql(["made"]);
    }),
  );

  it(
    "stays its conversation's: its tools, its limit and its questions",
    detached(async (world, model) => {
      world.write("agent/extensions/asks.js", ASKS);
      world.write(SETTINGS, { concurrency: 2 });
      const risky = latch(bash("echo risky"));
      const first = await world.startPi();
      const [asking, hanging] = [
        await first.background(model.script(risky, echoTool)),
        await first.background(model.script(never)),
      ];
      const session = await sessionOf(first);
      await first.send({ type: "new_session" });
      expect(await first.refusal("stop", { id: hanging })).to.contain("belongs to another process");
      await first.quit();
      risky.open();
      await eventually(async () => (await json(world, "show", asking)).progress.activity?.kind === "waiting");

      const resumed = await world.startPi(session);
      const question = await resumed.event(({ method }) => method === "confirm");
      expect(await resumed.refusal("run", { prompt: "One too many." })).to.contain("concurrency limit");
      resumed.write({ type: "extension_ui_response", id: question.id, confirmed: true });
      await resumed.event(
        (event) => isFollowUp(event) && event.message.content.includes("1 subagent is still running"),
      );
      expect((await resumed.inspect(asking)).value).to.equal("risky\n");
      await resumed.call("steer", { id: hanging, message: "hurry" });
      expect(await resumed.call("stop", { id: hanging })).to.deep.include({ state: "stopped", undelivered: ["hurry"] });
    }),
  );

  it(
    "is refused when only the parent can reach the model",
    detached(async (world, model) => {
      const provider = `{ baseUrl: "${model.url}", api: "openai-completions", apiKey: "key", models: [{ id: "m", name: "m", reasoning: false,
        input: ["text"], cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 }, contextWindow: 100000, maxTokens: 1000 }] }`;
      const extension = world.write("own.js", `export default (pi) => pi.registerProvider("own", ${provider});`);
      const pi = await world.startPi({ args: ["-e", extension], model: "own/m" });
      expect(await pi.refusal("run", { prompt: "x" })).to.match(/^UNKNOWN_MODEL: own\/m cannot be reached.*-e/);
      expect((await pi.foreground(model.script("here"))).value).to.equal("here");
    }),
  );

  it(
    "can be started, followed, awaited and stopped from a shell, under a path too long for a socket",
    detached(async (world, model) => {
      const agentDir = world.path("long".repeat(30));
      for (const name of ["models.json", "settings.json", "pi-subagent-pool.json"])
        world.write(`${agentDir}/${name}`, world.read("agent", name));
      world.env.PI_CODING_AGENT_DIR = agentDir;
      const slow = model.script(bash("echo early"), never);
      const id = (await cli(world, ["run", "--detach", "-"], { input: slow.prompt })).stdout;
      const quick = await json(world, "run", "--detach", model.script("quick").prompt);
      expect((await json(world, "wait", "--any", id, quick.id)).map(({ value }) => value)).to.eql(["quick"]);
      expect(await cli(world, ["wait", id, "--timeout-ms", "1", "--json"])).to.include({ exitCode: 1, stdout: "[]" });
      const follow = cli(world, ["transcript", id, "--follow"]);
      for await (const line of createInterface(follow.stdout))
        if (line.includes("↳ early")) await json(world, "stop", id);
      expect((await json(world, "list", "--state", "stopped", "--here")).map((run) => run.id)).to.eql([id]);
    }),
  );

  it(
    "uses the key that goes with the address, after models.json has changed",
    detached(async (world, model) => {
      world.write(POOL_SETTINGS, { detach: true });
      const held = await json(world, "run", "--detach", model.script(never).prompt);
      const other = await new ScriptedModel().start();
      const script = other.script("elsewhere");
      world.write(
        "agent/models.json",
        world.read("agent/models.json").replace(model.url, other.url).replace("stored", "new"),
      );
      await json(world, "wait", (await json(world, "run", "--detach", script.prompt)).id).finally(() => other.close());
      expect(script.requests.map(({ headers }) => headers.authorization)).to.eql(["Bearer new-key"]);
      await json(world, "stop", held.id);
      for (const pid of processesOf(world)) process.kill(pid, "SIGKILL");
    }),
  );

  it(
    "cannot hang Pi when its manager is stuck, and is not held up when Pi is suspended",
    detached(async (world, model) => {
      const next = latch(bash("echo checked"));
      const script = model.script(next, never);
      const pi = await world.startPi();
      const id = await pi.background(script);
      await script.request();
      pi.process.kill("SIGSTOP");
      next.open();
      expect((await script.request(1)).lastToolResult).to.equal("checked\n");
      pi.process.kill("SIGCONT");

      const { pid } = JSON.parse(world.read("agent/subagents", id, "status.json")).owner;
      process.kill(pid, "SIGSTOP");
      const from = pi.events.length;
      await pi.prompt(model.script(call("subagents_stop", { id })).prompt);
      await pi.event(({ type }) => type === "tool_execution_start", from);
      expect((await pi.send({ type: "abort" })).success).to.equal(true);
      expect(await pi.quit()).to.equal(0);
      process.kill(pid, "SIGKILL");
    }),
  );

  it(
    "is not pruned before its conversation has been told",
    detached(async (world, model) => {
      const answer = latch("kept");
      const pi = await world.startPi();
      const id = await pi.background(model.script(answer));
      await pi.quit();
      answer.open();
      await json(world, "wait", id);
      expect(await json(world, "prune", "--keep", "0")).to.eql({ removed: [], spared: [id] });
    }),
  );
});
