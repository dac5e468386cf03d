import { existsSync } from "node:fs";
import { expect } from "chai";
import { cli } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { withRepository } from "../support/repository.js";
import { bash, call, echoTool, never } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const write = (path) => call("write", { path, content: "written\n" });
const ignoreOutput = (world) => {
  world.write("project/.gitignore", "out/\nnode_modules/\n__pycache__/\n");
  world.commit();
};

describe("ignored files that an agent makes", () => {
  let world;
  let manager;
  let context;
  const { inWorktree } = withRepository((shared) => ({ world, manager, context } = shared));
  beforeEach(() => ignoreOutput(world));
  const run = (...steps) =>
    manager.run({ prompt: world.model.script(...steps, "done").prompt, worktree: "work", mode: "foreground" }, context);

  it("come back older than the sources when the run is continued", async () => {
    const { id } = await run(bash("mkdir out; touch edited out/app"));
    const { prompt } = world.model.script(bash("test out/app -ot README.md && ls -t out/app edited"), echoTool);
    const { value } = await manager.continue({ id, message: prompt, mode: "foreground" }, context);
    expect(value.trim()).to.equal("edited\nout/app");
  });

  it("are part of the changes if it wrote or edited them, and merge with the user's later edit", async () => {
    const lines = (first, last) => `${first}\n${"middle\n".repeat(9)}${last}\n`;
    world.write("project/out/notes.md", lines("first", "last"));
    const edit = call("edit", { path: "out/notes.md", edits: [{ oldText: "first", newText: "agent" }] });
    const { id, changes, ignoredFiles } = await run(
      write("out/new.md"),
      edit,
      write("out/gone.md"),
      bash("rm out/gone.md"),
    );
    expect([changes.files, ignoredFiles]).to.eql([["out/new.md", "out/notes.md"], undefined]);
    world.write("project/out/notes.md", lines("first", "user"));
    await manager.apply({ id });
    expect([world.read("project/out/new.md"), world.read("project/out/notes.md")]).to.eql([
      "written\n",
      lines("agent", "user"),
    ]);
  });

  it("are kept in the run's folder if a command made them, without dependencies, caches and our commands' output", async () => {
    world.write("project/out/users.txt", "untouched\n");
    world.write(POOL_SETTINGS, {
      verify: "touch out/coverage.txt; echo formatted >> out/report.txt",
      worktreeSetup: { install: "touch out/built.js" },
    });
    const { changes, ignoredFiles } = await inWorktree(
      "mkdir -p node_modules/a __pycache__; touch node_modules/a/a.js __pycache__/a.pyc; echo found > out/report.txt",
    );
    expect([changes, ignoredFiles.files]).to.eql([undefined, ["out/report.txt"]]);
    expect(world.read(ignoredFiles.directory, "out/report.txt")).to.equal("found\nformatted\n");
    expect((await inWorktree("ls out")).value).to.equal("built.js\nusers.txt\n");
  });

  it("keep a command's earlier change and the checkout's path, and stay off the branch if they were the user's", async () => {
    world.write("project/out/local.ini", `token=one\nroot=${world.cwd}\nmode=old\n`);
    const edit = call("edit", { path: "out/local.ini", edits: [{ oldText: "old", newText: "new" }] });
    const { id, changes } = await run(bash("sed -i s/one/two/ out/local.ini"), edit);
    expect(world.git("log", "--patch", changes.branch)).not.to.contain("token");
    await manager.apply({ id });
    expect(world.read("project/out/local.ini")).to.equal(`token=two\nroot=${world.cwd}\nmode=new\n`);
  });

  it("never take the place of a secret that the agent was not given", async () => {
    world.write("project/out/.env", "real\n");
    const { changes, ignoredFiles } = await run(write("out/.env"), write("out/.env"), write("README.md"));
    expect([changes.files, ignoredFiles.files]).to.eql([["README.md"], ["out/.env"]]);
  });

  it("are kept whatever their size and number, except for a large build", async () => {
    world.write("project/out/data.db", "the user's\n");
    const { ignoredFiles, warnings } = await inWorktree(
      "mkdir -p out/vendor out/dist; cd out; truncate -s 65M large dist/app.js main.o; echo mine > data.db; touch dist/report.pdf $(seq -f vendor/%g 1000)",
    );
    expect(ignoredFiles.count).to.equal(1003);
    expect(ignoredFiles.files).to.include.members(["out/large", "out/dist/report.pdf"]);
    expect(warnings.join()).to.contain("out/dist/app.js").and.contain("out/main.o");
    // The next task in the same worktree must not write through to the kept files.
    expect((await inWorktree("cat out/data.db; echo next > out/data.db")).value).to.equal("the user's\n");
    expect(world.read(ignoredFiles.directory, "out/data.db")).to.equal("mine\n");
  });
});

describe("ignored files of a run that was killed", () => {
  it(
    "are there when it goes on",
    inWorld(async (world, model) => {
      ignoreOutput(world);
      const pi = await world.startPi();
      const script = model.script(write("out/written.md"), bash("echo made > out/made.txt"), never);
      const id = await pi.background(script, { worktree: "work" });
      await script.request(2);
      await pi.kill();
      script.steps.splice(2, 1, bash("cat out/*"), echoTool);
      const continuation = JSON.parse((await cli(world, ["continue", id, "--json"])).stdout);
      expect([continuation.value, continuation.changes.files]).to.eql(["made\nwritten\n", ["out/written.md"]]);
      expect(existsSync(`${continuation.ignoredFiles.directory}/out/made.txt`)).to.equal(true);
    }),
  );
});
