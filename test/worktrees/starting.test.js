import { mkdirSync, readFileSync } from "node:fs";
import { expect } from "chai";
import { rejection } from "../support/hooks.js";
import { embed } from "../support/library.ts";
import { withRepository } from "../support/repository.js";
import { bash, echoTool, latch } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

describe("a run in a new worktree", () => {
  let world;
  let manager;
  let context;
  const { inWorktree } = withRepository((shared) => {
    ({ world, manager, context } = shared);
  });

  it("starts from staged, unstaged and untracked files, and touches none of the user's", async () => {
    world.write("project/app/staged.txt", "staged ");
    world.git("add", ".");
    world.write("project/README.md", "unstaged ");
    world.write("project/app/untracked.txt", "untracked");
    world.git("init", "--quiet", "empty-repository");
    const state = () => [
      readFileSync(world.path("project/.git/index")),
      world.git("stash", "list"),
      world.read("project/README.md"),
    ];
    const before = state();
    const run = await inWorktree("cat staged.txt ../README.md untracked.txt; echo more >> untracked.txt", {
      cwd: world.path("project/app"),
    });
    expect([run.value, run.changes.files]).to.eql(["staged unstaged untracked", ["app/untracked.txt"]]);
    expect(state()).to.eql(before);
  });

  it("works from a linked worktree", async () => {
    world.git("worktree", "add", "--quiet", world.path("linked"));
    world.write("linked/here.txt", "linked\n");
    await manager.apply({ id: (await inWorktree("echo more >> here.txt", { cwd: world.path("linked") })).id });
    expect(world.read("linked/here.txt")).to.equal("linked\nmore\n");
  });

  it("takes any name, and keeps equal ones apart across two managers", async () => {
    const other = (await embed(world)).manager;
    const { prompt } = world.model.script(bash("touch x; pwd"), echoTool);
    const names = ["../../up", "-f", "é ü/..lock", "日本", "same", "same"];
    const runs = await Promise.all(
      names.map((worktree, at) => (at % 2 ? other : manager).run({ prompt, worktree, mode: "foreground" }, context)),
    );
    await other.dispose();
    expect(new Set(runs.map(({ changes }) => changes.branch)).size).to.equal(names.length);
    for (const { value } of runs) expect(value).to.match(/\/subagents\/worktrees\/pool-[a-z0-9/-]+\n$/);
  });

  it("sets the worktree up, and leaves the set-up out of the changes", async () => {
    const lines = Array.from({ length: 20 }, (_, n) => `${n}\n`).join("");
    world.write("project/.gitignore", ".env\n*.secret\n");
    world.write("project/both.txt", lines);
    world.commit();
    world.write("project/.env", "KEY ");
    world.write("project/other.secret", "");
    world.write(POOL_SETTINGS, {
      worktreeSetup: {
        copy: [".env"],
        command: `git clone -q "${world.cwd}" vendor/copy; echo built > built.txt; echo set-up | tee -a README.md >> both.txt`,
      },
    });
    expect(await inWorktree("true")).not.to.have.property("changes");
    const run = await inWorktree("cat .env built.txt; ls *.secret 2>/dev/null; : > .gitignore; sed -i 1d both.txt");
    expect([run.value, run.changes.files]).to.eql(["KEY built\n", [".gitignore", "both.txt"]]);
    expect(world.git("show", `${run.changes.branch}:both.txt`)).to.equal(lines.slice(2, -1));

    world.write(POOL_SETTINGS, { worktreeSetup: { command: "echo no network; exit 4" } });
    const failed = await inWorktree("touch ran");
    expect(failed).to.have.keys("id", "state", "error").and.nested.include({ "error.code": "WORKTREE_FAILED" });
    expect(failed.error.message).to.match(/exit code 4.*no network/s);
  });

  it("shows the worktree while it exists, and will not apply until it has gone", async () => {
    const last = latch("done");
    const script = world.model.script(last);
    const { id } = await manager.run({ prompt: script.prompt, worktree: "live" }, context);
    await script.request();
    const { worktree } = await manager.inspect({ id });
    expect(world.git("-C", worktree.path, "branch", "--show-current")).to.equal(worktree.branch);
    expect((await rejection(manager.apply({ id }))).message).to.contain("still running");
    await manager.stop({ id });
  });

  it("refuses without a repository, a commit or git", async () => {
    mkdirSync(world.path("bare-folder"));
    world.git("init", "--quiet", world.path("no-commit"));
    const refusal = async (cwd) => (await rejection(inWorktree("true", { cwd: world.path(cwd) }))).message;
    expect(await refusal("bare-folder")).to.match(/^WORKTREE_FAILED: .*git init/s);
    expect(await refusal("no-commit")).to.match(/^WORKTREE_FAILED: .*no commit/);
    world.write("project/.gitignore", "scratch/\n");
    world.write("project/scratch/x", "");
    expect(await refusal("project/scratch")).to.match(/^WORKTREE_FAILED: Git ignores/);
    process.env.PATH = world.path("bare-folder");
    expect(await refusal("project")).to.match(/^WORKTREE_FAILED: .*not on PATH/);
  });
});
