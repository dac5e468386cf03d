import { execFileSync } from "node:child_process";
import { chmodSync, existsSync } from "node:fs";
import { expect } from "chai";
import { rejection } from "../support/hooks.js";
import { withRepository } from "../support/repository.js";

const VERSION = execFileSync("git", ["version"], { encoding: "utf8" }).split(" ")[2];

describe(`repositories as people have them, with git ${VERSION.trim()}`, () => {
  let world;
  let manager;
  const { inWorktree } = withRepository((shared) => {
    ({ world, manager } = shared);
  });
  const stashOwnWork = () => {
    world.write("project/README.md", "the user's\n");
    world.git("stash");
    return world.git("stash", "list", "--format=%H");
  };

  it("gives a run a stash of its own", async () => {
    const stash = stashOwnWork();
    world.git("config", "alias.unstash", "stash pop");
    const run = await inWorktree(
      "git stash pop; git -C . stash clear; git unstash; mkdir sub; cd sub; echo own | tee new >> ../README.md; git stash -u; cd ..; cat README.md sub/new > seen; git stash pop",
    );
    expect([world.git("stash", "list", "--format=%H"), run.warnings]).to.eql([stash, undefined]);
    expect(["README.md", "sub/new", "seen"].map((path) => world.git("show", `${run.changes.branch}:${path}`))).to.eql([
      "A sample project.\nown",
      "own",
      "A sample project.",
    ]);
  });

  it("keeps git in the worktree of a submodule with worktreeConfig", async () => {
    world.git("clone", "--quiet", world.cwd, world.path("inner"));
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", world.path("inner"), "sub");
    world.git("-C", "sub", "config", "extensions.worktreeConfig", "true");
    const run = await inWorktree("git clean -fdq; git rev-parse --show-toplevel", { cwd: world.path("project/sub") });
    expect(run.value).to.match(/\/work\/run-\w+$/m);
    expect(existsSync(world.path("project/.git/modules/sub/objects"))).to.equal(true);
  });

  it("saves and applies with reftable", async function () {
    if (VERSION.localeCompare("2.45", "en", { numeric: true }) < 0) this.skip();
    world.remove("project/.git");
    world.git("init", "--quiet", "--ref-format=reftable");
    world.commit();
    await manager.apply({ id: (await inWorktree("echo new > README.md; git stash; git stash pop")).id });
    expect(world.read("project/README.md")).to.equal("new\n");
  });

  for (const flag of ["--skip-worktree", "--assume-unchanged"]) {
    it(`sees and merges a local edit behind ${flag}`, async () => {
      world.git("update-index", flag, "README.md");
      world.write("project/README.md", "local\n");
      const { id, value } = await inWorktree("cat README.md; echo agent >> README.md");
      await manager.apply({ id });
      expect([value, world.read("project/README.md")]).to.eql(["local\n", "local\nagent\n"]);
    });
  }

  for (const index of ["--sparse-index", "--no-sparse-index"]) {
    it(`applies an edit outside a sparse checkout's cone, with ${index}`, async () => {
      for (const path of ["in/a", "out/b", "out/c"]) world.write(`project/${path}`, `${path}\n`);
      world.commit();
      world.git("sparse-checkout", "init", "--cone", index);
      world.git("sparse-checkout", "set", "in");
      const edit = await inWorktree("mkdir -p out; (git show HEAD:out/b; echo agent) > out/b");
      expect(edit.changes.files).to.eql(["out/b"]);
      await manager.apply({ id: edit.id });
      expect([world.read("project/out/b"), existsSync(world.path("project/out/c"))]).to.eql(["out/b\nagent\n", false]);
      const removal = await inWorktree("git rm --sparse out/c");
      expect((await rejection(manager.apply({ id: removal.id }))).message).to.contain("sparse checkout leaves out");
    });
  }

  it("runs a filter whose key is in the git directory", async () => {
    world.write("project/.git/cipher/key", "n-za-m");
    const filter = 'key=$(cat "$(git rev-parse --git-dir)/cipher/key") && tr a-z "$key"';
    for (const [key, value] of Object.entries({ clean: filter, smudge: filter, required: "true" }))
      world.git("config", `filter.cipher.${key}`, value);
    world.write("project/.gitattributes", "secret filter=cipher\n");
    world.write("project/secret", "hello\n");
    world.commit();
    const { id, value, changes } = await inWorktree("cat secret; echo more >> secret; git stash -q; git stash pop -q");
    await manager.apply({ id });
    expect([value, world.read("project/secret")]).to.eql(["hello\n", "hello\nmore\n"]);
    expect(world.git("cat-file", "blob", `${changes.branch}:secret`)).to.equal("uryyb\nzber");
    expect(world.read("project/.git/cipher/key")).to.equal("n-za-m");
  });

  it("starts in a new folder, under a .gitignore with CRLF and a blank line", async () => {
    world.write("project/.gitignore", "*.log\r\n\r\ndist/\r\n");
    for (const folder of ["fresh", "dist"]) world.write(`project/${folder}/a`, "a");
    expect((await inWorktree("cat a", { cwd: world.path("project/fresh") })).value).to.equal("a");
    expect((await rejection(inWorktree("true", { cwd: world.path("project/dist") }))).message).to.contain("ignores");
  });

  it("refuses a git that is too old, before the launch", async () => {
    chmodSync(world.write("old/git", "#!/bin/sh\necho git version 2.25.1\n"), 0o755);
    process.env.PATH = `${world.path("old")}:${process.env.PATH}`;
    expect((await rejection(inWorktree("true"))).message).to.match(/2\.34 or newer, and this is 2\.25\.1/);
  });
});
