import { existsSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import { withRepository } from "../support/repository.js";

describe("a worktree child's commands", () => {
  let world;
  const { inWorktree } = withRepository((shared) => {
    world = shared.world;
  });
  const answer = async (command) => (await inWorktree(command)).value.trim();

  it("are refused if they name the user's checkout in any way, with the path to use", async () => {
    symlinkSync(world.cwd, world.path("alias"));
    const names = [
      world.cwd,
      `"${world.cwd}"`,
      "~/project",
      "$HOME/project",
      "../../../../../../project",
      world.path("alias"),
    ];
    for (const name of names)
      expect(await answer(`echo spoilt > ${name}/README.md`), name).to.match(/not run.*Use \S+run-\S+README\.md in/);
    expect(await answer(`cd ${world.root} && echo spoilt > project/README.md`)).to.contain("not run");
    expect(await answer(`rm -rf ${world.cwd}/.git/refs`)).to.contain("not run");
    const other = world.path("agent/subagents/worktrees/pool-0/work/run-0");
    for (const command of ["touch ../../../pool-0/work/run-0/file", `node -e 'fs.rmSync("${other}/file")'`])
      expect(await answer(command)).to.contain("not run");
    expect(world.git("status", "--porcelain")).to.equal("");
  });

  it("may name their own worktree and other places", async () => {
    expect(await answer(`mkdir ${world.cwd}-notes && cat "$PWD/README.md" ../*/README.md | head -1`)).to.equal(
      "A sample project.",
    );
  });

  it("have git settings of their own, and leave the user's as they are", async () => {
    world.git("config", "user.email", "owner@example.invalid");
    const before = world.read("project/.git/config");
    const commands = [
      "git config user.email helper@example.invalid",
      "git config --global user.name Helper",
      "git -C . config --local --add core.hooksPath hooks",
      "git config --type bool core.bare false",
      "git config --unset user.absent",
      "git init -q; git init --bare . >/dev/null",
      "git remote add fork https://example.invalid/fork 2>/dev/null",
      "git commit -q --allow-empty -m empty; git log -1 --format='%an %ae'; git config core.hooksPath",
      "GIT_DIR=$(git rev-parse --git-dir) git init -q --bare 2>/dev/null",
    ];
    expect((await answer(commands.join("\n"))).split("\n").slice(-2)).to.eql([
      "Helper helper@example.invalid",
      "hooks",
    ]);
    expect([world.read("project/.git/config"), existsSync(world.path(".gitconfig"))]).to.eql([before, false]);
    expect(await answer("git config user.email")).to.equal("owner@example.invalid");
  });

  it("can make and configure other repositories, as a test suite does", async () => {
    const suite = "git config user.name Outer; git init -q inner; cd inner; git config user.email in@example.invalid";
    expect(await answer(`${suite}; git config user.name; grep -c in@example .git/config`)).to.equal("1");
  });
});
