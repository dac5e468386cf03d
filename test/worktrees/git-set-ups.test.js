import { chmodSync, existsSync, mkdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import { cli } from "../support/cli.ts";
import { rejection } from "../support/hooks.js";
import { embed } from "../support/library.ts";
import { COMMIT, withRepository } from "../support/repository.js";
import { bash, echoTool, latch } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

describe("worktrees, with real git", () => {
  let world;
  let manager;
  let context;
  const { inWorktree, restart } = withRepository((shared) => {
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

  it("changes nothing when a file is in the way", async () => {
    world.write("project/z.txt", "mine\n");
    const { id } = await inWorktree("mkdir notes new; touch notes/n.md new/x; echo more | tee -a README.md >> z.txt");
    world.write("project/notes", "a file in the way");
    const before = world.git("status", "--porcelain");
    expect((await rejection(manager.apply({ id }))).message).to.match(/notes.*Nothing was changed/s);
    expect([
      world.git("status", "--porcelain"),
      world.read("project/z.txt"),
      existsSync(world.path("project/new")),
    ]).to.eql([before, "mine\n", false]);
  });

  it("will not discard a branch that the user has checked out", async () => {
    const { id, changes } = await inWorktree("touch x");
    world.git("checkout", "--quiet", changes.branch);
    expect((await rejection(manager.discard({ id }))).code).to.equal("WORKTREE_FAILED");
    expect(world.git("log", "-1", "--format=%s")).to.contain("Work of subagent");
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

  it("sets the checkout up, and leaves the set-up out of the changes", async () => {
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

  it("applies beside nearby edits, names real conflicts, and discards", async () => {
    world.write("project/list.txt", "a\nb\nc\nd\n");
    const [near, clash] = [
      await inWorktree("sed -i s/a/A/ list.txt"),
      await inWorktree("sed -i s/d/theirs/ list.txt; touch new.txt"),
    ];
    world.write("project/list.txt", "a\nb\nc\nours\n");
    await manager.apply({ id: near.id });
    expect((await rejection(manager.apply({ id: near.id }))).message).to.contain("applied already");
    expect((await rejection(manager.apply({ id: clash.id }))).message).to.match(
      /^WORKTREE_FAILED: .* in list\.txt\. Nothing was changed/,
    );
    expect([world.read("project/list.txt"), existsSync(world.path("project/new.txt"))]).to.eql([
      "A\nb\nc\nours\n",
      false,
    ]);
    expect(await manager.discard({ id: clash.id })).not.to.have.property("changes");
    expect(world.git("branch")).not.to.contain(clash.changes.branch);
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
