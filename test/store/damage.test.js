import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import { openDatabase } from "../../lib/store/database/lmdb.ts";
import { fileState, isSealed, writeSeal } from "../../lib/store/database/seal.ts";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { embed } from "../support/library.ts";
import { eventually } from "../support/processes.ts";
import { startSession } from "../support/session.js";
import { bash, inOrder, latch, never } from "../support/steps.ts";

const STORE = "agent/subagents/store";
const DATA = `${STORE}/data.mdb`;
const overwrite = (file, from) => writeFileSync(file, readFileSync(file).fill("garbage", from));

describe("the store", () => {
  it(
    "keeps private, ordered records that outlive Pi",
    inWorld(async (world, model) => {
      const first = await world.startPi();
      const results = await first.calls(
        ["a", "b", "c"].map((label) => ["subagents_run", { prompt: "x", label, mode: "foreground" }]),
      );
      const failed = await first.foreground(model.script({ status: 400 }), { label: "d" });
      expect(await first.quit()).to.equal(0);
      expect((await (await startSession(world)).call("inspect", {})).map(({ label }) => label)).to.eql([
        "a",
        "b",
        "c",
        "d",
      ]);

      const files = (id) => readdirSync(world.path("agent/subagents", id));
      expect(files(JSON.parse(results[0].text).id)).to.have.members([
        "request.json",
        "result.json",
        "status.json",
        "transcript.jsonl",
      ]);
      expect(files(failed.id)).to.include("failure.json").and.not.include("result.json");
      for (const name of ["", ...readdirSync(world.path("agent/subagents"), { recursive: true })]) {
        const stats = statSync(world.path("agent/subagents", name));
        expect(stats.mode & 0o777, name).to.equal(stats.isDirectory() ? 0o700 : 0o600);
      }
    }),
  );

  it(
    "is set aside and rebuilt, however it is damaged",
    inWorld(async (world, model) => {
      let pi = await startSession(world);
      const { id } = await pi.foreground(model.script("kept"));
      const damages = [
        (file) => truncateSync(file, 9000),
        (file) => overwrite(file, 0),
        (file) => overwrite(file, 8192),
      ];
      for (const [earlier, damage] of damages.entries()) {
        await pi.quit();
        damage(world.path(DATA));
        pi = await startSession(world);
        expect((await pi.inspect(id)).value).to.equal("kept");
        expect(
          readdirSync(world.path("agent/subagents")).filter((name) => name.startsWith("store.damaged-")),
        ).to.have.length(earlier + 1);
      }
    }),
  );

  it(
    "does not vouch at its close for damage that came while it was open",
    inWorld(async (world, model) => {
      const pi = await world.startPi();
      const { id } = await pi.foreground(model.script("kept"));
      writeFileSync(world.path(DATA), Buffer.alloc(statSync(world.path(DATA)).size, "garbage"), { flag: "r+" });
      expect(await pi.quit()).to.equal(0);
      expect((await (await startSession(world)).inspect(id)).value).to.equal("kept");
    }),
  );

  it(
    "keeps the last of several seals that are written at once",
    inWorld(async (world) => {
      world.write(DATA, "data");
      const store = world.path(STORE);
      const stale = { ...fileState(store), details: "an earlier and much longer state ".repeat(4) };
      await Promise.all([...Array(8).fill(stale), fileState(store)].map((state) => writeSeal(store, state)));
      expect(await isSealed(store)).to.equal(true);
    }),
  );

  it(
    "survives being removed or cut short while it is open",
    inWorld(async (world, model) => {
      const pi = await world.startPi();
      for (const damage of [() => world.remove(STORE), () => truncateSync(world.path(DATA), 100)]) {
        const answer = latch("kept");
        const id = await pi.background(model.script(answer));
        damage();
        answer.open();
        expect((await pi.settled(id)).value).to.equal("kept");
      }
      expect((await pi.call("inspect", {})).map(({ state }) => state)).to.eql(["completed", "completed"]);
      const lost = await pi.background(model.script(never));
      world.remove(STORE);
      await pi.call("stop", { id: lost });
      expect((await pi.call("retry", { id: lost })).state).to.equal("running");
      expect(await pi.quit()).to.equal(0);
    }),
  );

  it(
    "ends a batch with its results so far when it is cut short",
    inWorld(async (world, model) => {
      const answer = latch("kept");
      const [first, second] = [model.script(answer), model.script("never asked")];
      const input = jsonLines([first, second].map(({ prompt }) => ({ prompt })));
      const batch = cli(world, ["batch", "-", "--concurrency", "1"], { input });
      await first.request();
      truncateSync(world.path(DATA), 100);
      answer.open();
      const { exitCode, stdout, stderr } = await batch;
      expect([exitCode, resultsIn(stdout).map(({ value }) => value)]).to.eql([1, ["kept"]]);
      expect(stderr).to.contain("The store was removed or damaged");
    }),
  );

  it(
    "gets a batch back from the run folders, with its results and all that its cap has counted",
    inWorld(async (world, model) => {
      model.fallback = { text: "dear", usage: { input: 100_000, output: 0 } };
      const batch = (...prompts) => {
        world.write("tasks.jsonl", jsonLines(prompts.map((prompt, key) => ({ key, prompt }))));
        return cli(world, [
          "batch",
          "../tasks.jsonl",
          "--out",
          "../out.jsonl",
          "--max-cost",
          "0.35",
          "--concurrency",
          "1",
        ]);
      };
      await batch("kept", "edited");
      await batch("kept", "since");
      world.remove(STORE);
      const { stderr } = await batch("kept", "since", "new", "over the cap");
      expect(stderr).to.contain("3 of 4 completed").and.contain("$0.40").and.contain("Raise --max-cost");
      expect(model.requestCount).to.equal(4);
    }),
  );

  it(
    "is refused and left alone when its format is newer",
    inWorld(async (world) => {
      const database = openDatabase(world.path(STORE));
      await database.put(["format"], 99);
      const pi = await world.startPi();
      expect(await pi.refusal("run", { prompt: "x" })).to.match(
        /^INTERNAL_ERROR: .*format 99.*Update pi-subagent-pool/,
      );
      expect(readdirSync(world.path("agent/subagents")).filter((name) => name !== "sockets")).to.eql(["store"]);
      expect(database.get(["format"])).to.equal(99);
      await database.close();
    }),
  );

  it(
    "warns if a running run's progress, or a steer, cannot be saved",
    inWorld(async (world, model) => {
      const pi = await world.startPi({ args: ["--no-session"] });
      const turn = latch({ ...bash("true"), text: "v".repeat(40_000) });
      const script = model.script(turn, never);
      const id = await pi.background(script);
      const waiting = model.script(never);
      const steered = await pi.background(waiting);
      await Promise.all([script.request(), waiting.request()]);
      const limit = Math.max(60_000, statSync(world.path(DATA)).size);
      execFileSync("prlimit", [`--pid=${pi.process.pid}`, `--fsize=${limit}:`]);
      turn.open();
      await eventually(async () => (await pi.inspect(id)).warnings);
      expect((await pi.inspect(id)).warnings.join()).to.contain("Its progress could not be saved");

      expect((await pi.inspect(steered)).warnings).to.equal(undefined);
      const steer = ["subagents_steer", { id: steered, message: "s".repeat(15_000) }];
      for (const { isError, text } of await pi.calls([steer, steer, steer])) expect(isError, text).to.equal(false);
      expect(`${(await pi.inspect(steered)).warnings}`).to.contain("Its progress could not be saved");
    }),
  );

  it(
    "starts a retry, with a warning, if the run that it replaces cannot be saved",
    inWorld(async (world, model) => {
      const { manager, context } = await embed(world);
      const { prompt } = model.script(inOrder({ status: 400 }, "done"));
      const { id } = await manager.run({ prompt, mode: "foreground" }, context);
      world.remove(`agent/subagents/${id}`);
      const { value, warnings } = await manager.retry({ id }, context);
      expect(value).to.equal("done");
      expect(`${warnings}`).to.contain(`Run ${id} could not be marked as retried`);
      await manager.dispose();
    }),
  );

  it(
    "gives a clear error when commits fail, and a foreground value still returns",
    inWorld(async (world, model) => {
      const pi = await world.startPi({ args: ["--no-session"] });
      const limitFileSize = (bytes) => execFileSync("prlimit", [`--pid=${pi.process.pid}`, `--fsize=${bytes}:`]);
      const value = "v".repeat(40_000);
      const answer = latch(value);
      const script = model.script(answer);
      const waiting = pi.foreground(script);
      await script.request();
      // The transcript still fits, and the store cannot grow.
      limitFileSize(Math.max(60_000, statSync(world.path(DATA)).size));
      answer.open();
      const run = await waiting;
      expect(run.value).to.equal(value);
      expect(run.warnings.join()).to.match(/not fully saved.*disk has room/);
      expect((await pi.inspect(run.id)).value).to.equal(value);
      expect(await pi.refusal("run", { prompt: "p".repeat(50_000) })).to.match(
        /^INTERNAL_ERROR: Cannot store runs in .*disk has room/,
      );

      limitFileSize("unlimited");
      expect((await pi.foreground(model.script("room again"))).value).to.equal("room again");
      expect(await pi.quit()).to.equal(0);
      expect((await (await startSession(world)).inspect(run.id)).value).to.equal(value);
    }),
  );
});
