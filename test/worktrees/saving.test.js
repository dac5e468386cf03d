import { chmodSync, existsSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import { cli } from "../support/cli.ts";
import { COMMIT, withRepository } from "../support/repository.js";

describe("the end of a run in a worktree", () => {
  let world;
  let manager;
  const { inWorktree, restart } = withRepository((shared) => {
    ({ world, manager } = shared);
  });

  it("saves new, deleted and binary files, modes and links, whatever the user's configuration", async () => {
    for (const hook of ["pre-commit", "post-checkout", "reference-transaction"])
      chmodSync(world.write(`project/.git/hooks/${hook}`, "#!/bin/sh\nexit 1\n"), 0o755);
    world.write("project/run.sh", "true\n");
    world.write("project/old.txt", "old\n");
    world.write("outside/precious.txt", "precious");
    symlinkSync(world.path("outside"), world.path("project/link"));
    const config =
      "[commit]\ngpgsign=true\n[gpg]\nprogram=false\n[user]\nuseConfigOnly=true\n[diff]\nnoprefix=true\nexternal=false\ncontext=0\n[color]\nui=always\n[status]\nshowUntrackedFiles=no\n[apply]\nwhitespace=error\n";
    world.write(".gitconfig", config);
    Object.assign(process.env, { GIT_DIR: world.path("nowhere"), GIT_INDEX_FILE: world.path("no-index") });
    const { id, value } = await inWorktree(
      "printf '\\0\\377' > 'bin é.dat'; printf 'caf\\351 ' >> README.md; rm old.txt; chmod +x run.sh; ln -s link again; git rev-parse --show-toplevel",
    );
    expect(value).to.match(/\/work\/run-/);
    expect((await manager.apply({ id })).changes).to.deep.include({
      applied: true,
      files: ["README.md", "again", "bin é.dat", "old.txt", "run.sh"],
    });
    expect([...readFileSync(world.path("project/bin é.dat"))]).to.eql([0, 255]);
    expect(readFileSync(world.path("project/README.md"), "latin1")).to.equal("A sample project.\ncafé ");
    expect([existsSync(world.path("project/old.txt")), statSync(world.path("project/run.sh")).mode & 0o100]).to.eql([
      false,
      0o100,
    ]);
    expect(world.read("project/again/precious.txt")).to.equal("precious");
  });

  it("keeps the agent's commits, on its branch and on a detached HEAD", async () => {
    const { changes } = await inWorktree(
      `touch a; git add a; ${COMMIT} -m on-branch; git checkout -q --detach HEAD~; touch b; git add b; ${COMMIT} -m detached; touch c`,
    );
    expect(changes.files).to.eql(["b", "c"]);
    expect(world.git("log", "--format=%s", changes.branch))
      .to.contain("on-branch")
      .and.contain("detached");
  });

  it("saves through a stale lock, a removed .git and repositories that the agent made", async () => {
    const nested = `git init -q fresh; touch fresh/x; git init -q own; (cd own; touch y; git add y; ${COMMIT} -m y); git add own`;
    const run = await inWorktree(`${nested}; touch "$(git rev-parse --git-dir)/index.lock"; rm -rf .git`);
    expect([run.changes.files, run.worktree]).to.eql([["fresh/x", "own/y"], undefined]);
  });

  it("keeps a stash, a detached commit that was left, and edits that git was told to overlook", async () => {
    const stash = "echo x >> README.md; git -c user.name=a -c user.email=a@example.invalid stash -q";
    const left = `git checkout -q --detach; touch b; git add b; ${COMMIT} -m left-behind; git checkout -q -`;
    const run = await inWorktree(
      `${stash}; ${left}; git update-index --assume-unchanged README.md; echo y >> README.md`,
    );
    expect(run.changes.files).to.eql(["README.md"]);
    expect(world.git("log", "--format=%s", run.changes.branch))
      .to.contain("left-behind")
      .and.contain("WIP on");
    expect(run.warnings[0]).to.contain("stash");
  });

  it("removes a worktree with a clean submodule, and keeps one whose submodule has work", async () => {
    world.git("clone", "--quiet", world.cwd, world.path("library"));
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", world.path("library"), "vendor");
    world.commit();
    const update = "git -c protocol.file.allow=always submodule update --init -q";
    expect(await inWorktree(`${update}; touch top`)).to.have.keys("id", "state", "value", "changes");
    const kept = await inWorktree(`${update}; touch top vendor/inner`);
    expect([kept.changes.files, existsSync(`${kept.worktree.path}/vendor/inner`)]).to.eql([["top"], true]);
    expect(kept.warnings[0]).to.contain("submodule vendor has work");
    await manager.discard({ id: kept.id });
    expect((await manager.undo({ id: kept.id })).worktree).to.eql(kept.worktree);
    expect(existsSync(`${kept.worktree.path}/vendor/inner`)).to.equal(true);
    await manager.discard({ id: kept.id });
    await cli(world, ["prune", "--keep", "0"]);
    expect(existsSync(kept.worktree.path)).to.equal(false);
  });

  it("keeps the directory when saving fails, and a later manager tries again", async () => {
    world.write(".gitconfig", '[filter "broken"]\nclean=false\nrequired=true\n');
    const run = await inWorktree("echo 'work.txt filter=broken' > .gitattributes; echo work > work.txt");
    expect(world.read(run.worktree.path, "work.txt")).to.equal("work\n");
    expect(run.warnings[0]).to.match(/was kept: git add failed/);
    world.remove(".gitconfig");
    await restart();
    const later = await manager.inspect({ id: run.id });
    expect(later).to.include({ value: run.value }).and.not.have.any.keys("worktree", "warnings");
    expect(world.git("show", `${later.changes.branch}:work.txt`)).to.equal("work");
  });
});
