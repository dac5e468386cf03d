import { existsSync, readdirSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { eventually } from "../support/processes.ts";
import { COMMIT, withRepository } from "../support/repository.js";
import { bash, echoTool, never } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const onDisk = (world) => readdirSync(world.path("agent/subagents/worktrees"));

function addDependency(world) {
  world.write("project/.gitignore", "node_modules/\ndist/\n");
  world.write("project/package-lock.json", "1\n");
  world.commit();
  for (const name of ["a", "b", "c"]) world.write(`project/node_modules/${name}/index.js`, `${name}\n`);
}

describe("pooled worktrees", () => {
  let world;
  const { inWorktree } = withRepository((shared) => {
    world = shared.world;
  });
  beforeEach(() => addDependency(world));
  const answer = async (command) => (await inWorktree(command)).value.trim();
  const STATE = [
    "find . -name .git -prune -o -printf '%p %y %m\\n' | sort",
    "cat README.md node_modules/*/*",
    "git status | tail -n +2; git stash list; git log --oneline; git ls-files -v",
  ].join("; ");

  it("lose the last run's files whose names are not UTF-8", async () => {
    const name = `"$(printf 'caf\\351')"`;
    await inWorktree(`mkdir ${name}.d; touch ${name} ${name}.d/a`);
    expect((await inWorktree("touch own")).changes.files).to.eql(["own"]);
  });

  it("are reused, and carry nothing from one run to the next", async () => {
    const [clean, inode] = [await answer(STATE), await answer("stat -c %i.%W node_modules/c/index.js")];
    const messes = [
      "echo x >> README.md; echo x > new; mkdir -p dist empty; echo x > dist/app.js; git init -q nested",
      "echo z > node_modules/a/index.js; touch -r node_modules/c/index.js node_modules/a/index.js",
      "rm -r node_modules/b; echo x > node_modules/a/extra.js; chmod 700 node_modules/a/index.js",
      "echo x >> README.md; git -c user.name=a -c user.email=a@example.invalid stash -q",
      `echo x > README.md; ${COMMIT} -am x; git reset -q --hard HEAD~; echo y > README.md; ${COMMIT} -am y; git cherry-pick HEAD@{2}`,
      "git update-index --skip-worktree README.md; echo hidden > README.md",
    ];
    for (const mess of messes) {
      await inWorktree(mess);
      expect(await answer(STATE), mess).to.equal(clean);
    }
    expect(await answer("stat -c %i.%W node_modules/c/index.js")).to.equal(inode);
    expect(world.git("worktree", "list").split("\n")).to.have.length(1);
  });

  it("run every task at the real path where the install command ran, which is gone between tasks", async () => {
    world.write(POOL_SETTINGS, { worktreeSetup: { install: "pwd -P > node_modules/place" } });
    const [installedAt, path] = (await answer("cat node_modules/place; pwd -P")).split("\n");
    expect([installedAt, await answer("pwd -P")]).to.eql([path, path]);
    expect(existsSync(path)).to.equal(false);
  });

  it("do not pass on a task's .gitattributes or read-only folder", async () => {
    world.write("project/src/run.sh", "true\n");
    world.commit();
    const state = "stat -c %a src node_modules/a; od -c src/run.sh";
    const clean = await answer(state);
    for (const mess of ["echo '*.sh eol=crlf' > .gitattributes; echo >> src/run.sh", "chmod 555 src node_modules/a"]) {
      await inWorktree(mess);
      expect(await answer(state), mess).to.equal(clean);
    }
  });

  it("follow the user's dependencies", async () => {
    await answer("true");
    world.write("project/node_modules/a/index.js", "A\n");
    world.remove("project/node_modules/b");
    world.write("project/node_modules/d/index.js", "d\n");
    expect(await answer("cat node_modules/*/*")).to.equal("A\nc\nd");
  });

  it("run the install command once, and again when a lockfile changes", async () => {
    const install = "echo ran >> $HOME/installs; mkdir -p node_modules/new; cp package-lock.json node_modules/new/v";
    world.write(POOL_SETTINGS, { worktreeSetup: { install } });
    const spoil = "cat node_modules/new/v; echo spoilt > node_modules/new/v";
    expect([await answer(spoil), await answer(spoil), world.read("installs")]).to.eql(["1", "1", "ran\n"]);
    world.write("project/package-lock.json", "2\n");
    expect([await answer(spoil), await answer(spoil), world.read("installs")]).to.eql(["2", "2", "ran\nran\n"]);
  });
});

describe("an idle worktree", () => {
  let world;
  const { inWorktree } = withRepository((shared) => {
    world = shared.world;
  });

  it("is removed", async () => {
    world.write(POOL_SETTINGS, { idleWorkerMs: 1 });
    expect((await inWorktree("true")).state).to.equal("completed");
    await eventually(() => onDisk(world).length === 0);
  });
});

describe("the worktree pool", () => {
  it(
    "has no more worktrees than a batch's concurrency, and none after it",
    inWorld(async (world, model) => {
      addDependency(world);
      const tasks = Array.from({ length: 7 }, () => ({
        prompt: model.script(bash("pwd -P"), echoTool).prompt,
      }));
      const flags = ["--worktree", "work", "--concurrency", "2", "--install", "echo ran >> $HOME/installs"];
      const { stdout } = await cli(world, ["batch", "-", ...flags], { input: jsonLines(tasks) });
      expect(new Set(resultsIn(stdout).flatMap(({ value }) => value.trim().split("\n"))).size).to.equal(2);
      expect([world.read("installs"), onDisk(world)]).to.eql(["ran\nran\n", []]);
    }),
  );

  it(
    "removes the idle and the busy worktrees of a Pi that was killed",
    inWorld(async (world, model) => {
      const pi = await world.startPi();
      const busy = model.script(bash("echo edit > edited"), never);
      const id = await pi.background(busy, { worktree: "busy" });
      await busy.request(1);
      await pi.foreground(model.script("done"), { worktree: "idle" });
      await pi.kill();
      expect(onDisk(world)).to.have.length(2);
      const { changes } = JSON.parse((await cli(world, ["show", id, "--json"])).stdout);
      expect([changes.files, onDisk(world)]).to.eql([["edited"], []]);
    }),
  );
});
