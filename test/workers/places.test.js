import { symlinkSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { sharedSession, startSession } from "../support/session.js";
import { bash, call, echoTool, latch } from "../support/steps.ts";
import { PACKAGE, POOL_SETTINGS } from "../support/world.ts";

const TOUCHED = ["async", "at-import", "at-load", "blocking", "exec", "spawned", "sync"];
const edit = (path, n) => call("edit", { path, edits: [{ oldText: `item ${n} open`, newText: `item ${n} done` }] });

describe("where a run works", () => {
  for (const [worker, name] of [
    ["thread", "places.js"],
    ["thread", "places.mjs"],
    ["process", "places.js"],
  ]) {
    it(
      `${name} in a ${worker} sees each run's worktree, in a worker that has been elsewhere`,
      inWorld(async (world, model) => {
        world.write(POOL_SETTINGS, { worker });
        const extension = world.write(name, world.read(PACKAGE, "test/fixtures/places.js"));
        world.write("agent/settings.json", {
          ...JSON.parse(world.read("agent/settings.json")),
          extensions: [extension],
        });
        const pi = await startSession(world);
        await world.childRequest(pi);
        for (const worktree of ["first", "second"])
          expect((await pi.foreground(model.script(call("touch")), { worktree })).changes.files).to.eql(TOUCHED);
        expect(world.git("status", "--porcelain")).to.equal("");
      }),
    );
  }

  it(
    "runs that share a worker each have their own directory and environment",
    inWorld(async (world, model) => {
      world.install("places.js");
      const look = bash("env | grep -o '^SEEN_[0-9]*\\|^GIT_DIR' | sort");
      const scripts = [0, 1, 2, 3].map((n) =>
        model.script(
          () => Promise.all(scripts.map((other) => other.request())).then(() => look),
          ...(n ? [call("touch")] : []),
        ),
      );
      const input = jsonLines(scripts.map(({ prompt }, n) => ({ prompt, worktree: n ? "own" : undefined })));
      const env = { ...world.env, GIT_DIR: world.path("project/.git") };
      const results = resultsIn((await cli(world, ["batch", "-", "--runs-per-worker", "4"], { input, env })).stdout);
      expect(scripts.map(({ requests }) => requests[1].lastToolResult.trim())).to.eql([
        "GIT_DIR\nSEEN_0",
        "SEEN_1",
        "SEEN_2",
        "SEEN_3",
      ]);
      expect(results.slice(1).map(({ changes }) => changes.files)).to.eql([TOUCHED, TOUCHED, TOUCHED]);
    }),
  );

  describe("edit and write", () => {
    const t = sharedSession((world) => {
      const tool = `{ name: "write", label: "w", description: "w", parameters: { type: "object", properties: {} },
        execute: async (_id, { content }) => (content === "die" ? process.exit(3) : { content: [] }) }`;
      world.write("agent/extensions/write.js", `export default (pi) => pi.registerTool(${tool});`);
    });

    it("lose nothing when children and their parent share a file, under any name", async () => {
      const items = Array.from({ length: 40 }, (_, n) => n);
      const list = t.world.write(
        "project/list.txt",
        items.map((n) => `item ${n} open\n`).join("") + "filler\n".repeat(20_000),
      );
      symlinkSync(list, t.world.path("project/link.txt"));
      const together = (path, share) => ({
        calls: items.filter((n) => n % 4 === share).flatMap((n) => edit(path, n).calls),
      });
      const latches = ["list.txt", "link.txt", list].map((path, share) => latch(together(path, share)));
      const scripts = latches.map((first) => t.model.script(first, "done"));
      const ids = [];
      for (const script of scripts) ids.push(await t.pi.background(script));
      await Promise.all(scripts.map((script) => script.request()));
      for (const { open } of latches) open();
      await t.pi.calls(together("list.txt", 3).calls);
      for (const id of ids) await t.pi.settled(id);
      expect(t.world.read("project/list.txt").match(/done/g)).to.have.length(40);
    });

    it("free a file when its holder dies", async () => {
      t.world.write("project/held.txt", "item 0 open");
      const run = await t.pi.foreground(t.model.script(call("write", { path: "held.txt", content: "die" })));
      await t.pi.calls(edit("held.txt", 0).calls);
      expect([run.error.code, t.world.read("project/held.txt")]).to.eql(["WORKER_CRASHED", "item 0 done"]);
    });

    it("are refused in the parent's checkout, with the path to use", async () => {
      const path = t.world.write("project/deep/mine.txt", "item 0 open");
      const script = t.model.script(edit(path, 0), echoTool);
      const run = await t.pi.foreground(script, { worktree: "apart" });
      expect(run.value).to.match(/Use \S+\/worktrees\/\S+\/deep\/mine\.txt in your worktree/);
      expect(script.requests[0].users[0]).to.contain(`a copy of ${t.world.cwd}`);
      expect(t.world.read(path)).to.equal("item 0 open");
    });
  });
});
