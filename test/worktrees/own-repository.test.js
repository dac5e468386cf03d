import { chmodSync, existsSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import which from "which";
import { COMMIT, withRepository } from "../support/repository.js";
import { bash, latch } from "../support/steps.ts";

describe("a run's own repository", () => {
  let world;
  let manager;
  let context;
  const { inWorktree } = withRepository((shared) => ({ world, manager, context } = shared));
  const script = (path, text) => chmodSync(world.write(path, `#!/bin/sh\n${text}\n`), 0o755);
  const usersRefs = () =>
    world
      .git("for-each-ref")
      .replace(/^.*\trefs\/(heads\/subagent-|subagents\/).*\n?/gm, "")
      .trim();

  it("has the user's refs, identity, excludes and hooks, and is no linked worktree", async () => {
    world.git("clone", "--quiet", world.cwd, world.path("clone"));
    world.git("-C", "../clone", "tag", "v1");
    world.write(".gitconfig", `[includeIf "gitdir:${world.path("clone")}/"]\npath=work\n[user]\nname=A\n`);
    world.write("work", "[user]\nemail=work@example.invalid\n");
    world.write("clone/.git/info/exclude", "scratch\n");
    script("clone/check", "echo hook in $(basename $(dirname $(readlink -f $0)))");
    symlinkSync("../../check", world.path("clone/.git/hooks/pre-commit"));
    const look = "git tag; git symbolic-ref refs/remotes/origin/HEAD; git rev-parse --git-common-dir";
    const commit = "touch scratch a; git add a; git commit -qm a 2>&1; git log -1 --format=%ae";
    const { value, changes } = await inWorktree(`${look}; ${commit}`, { cwd: world.path("clone") });
    expect(value).to.match(/^v1\nrefs\/remotes\/origin\/main\n\.git\nhook in run-\w+\nwork@example\.invalid\n$/);
    expect(changes.files).to.eql(["a"]);
  });

  it("keeps the work on the agent's branches and tags, and gives nothing to the user's refs or the next task", async () => {
    for (const name of ["feature", "dev"]) world.git("branch", name);
    const before = usersRefs();
    const commit = (name) => `touch ${name}; git add ${name}; ${COMMIT} -m ${name}`;
    const { changes, warnings } = await inWorktree(
      `own=$(git branch --show-current); git branch -D feature; git switch -q dev; ${commit("on-dev")}
      git switch -q --detach main; ${commit("tagged")}; git tag v9; git switch -q $own
      git config a.b c; git config --global d.e f; touch .git/hooks/pre-commit`,
    );
    expect(world.git("log", "--format=%s", changes.branch).split("\n")).to.include.members(["on-dev", "tagged"]);
    expect(warnings[0]).to.contain("another branch");
    expect(usersRefs()).to.equal(before);
    const next = await inWorktree("git tag; git config a.b; git config d.e; ls .git/hooks; git branch --list feature");
    expect(next.value.trim()).to.equal("feature");
  });

  it("can push to a remote, but not to the user's repository or with their uncommitted files", async () => {
    world.git("init", "--quiet", "--bare", "../project.git");
    world.git("remote", "add", "origin", "../project.git");
    world.write(".gitconfig", `[url "${world.root}/"]\npushInsteadOf=short:\n`);
    const before = usersRefs();
    await inWorktree('git push origin HEAD:refs/heads/fix; git push "$HOME/$(echo project)" HEAD:refs/heads/in; true');
    expect(usersRefs()).to.equal(before);
    world.write("project/private.txt", "private\n");
    const { value } = await inWorktree(
      "for to in origin short:project.git; do git push --no-verify $to HEAD:refs/heads/leak; done; true",
    );
    expect(value).to.contain("would publish");
    expect(world.git("ls-remote", "../project.git")).to.match(/^\w+\trefs\/heads\/fix$/);
  });

  it("cannot publish uncommitted files through a push URL in the user's global settings", async () => {
    world.git("init", "--quiet", "--bare", "../global.git");
    world.git("remote", "add", "origin", "../global.git");
    world.write(".gitconfig", `[remote "origin"]\npushurl=${world.path("global.git")}\n`);
    world.write("project/private.txt", "private\n");
    const { value } = await inWorktree("git push origin HEAD:refs/heads/leak; true");
    expect(world.git("ls-remote", "../global.git")).to.equal("");
    expect(value).to.contain("would publish");
  });

  it("is saved without running a program that the agent configured", async () => {
    const mark = `touch ${world.path("ran")}; cat`;
    const { changes } = await inWorktree(
      `echo a > a; echo '* filter=x' > .git/info/attributes; git config filter.x.clean '${mark}'; git config core.worktree /nowhere`,
    );
    expect(changes.files).to.eql(["a"]);
    expect(existsSync(world.path("ran"))).to.equal(false);
  });

  it("keeps its base through the user's gc, and leaves no ref if nothing changed", async () => {
    world.write("project/draft.txt", "draft\n");
    const last = latch("done");
    const model = world.model.script(bash("true"), last);
    const { id } = await manager.run({ prompt: model.prompt, worktree: "work" }, context);
    await model.request();
    const { worktree } = await manager.inspect({ id });
    world.git("gc", "--quiet", "--prune=now");
    expect(world.git("-C", worktree.path, "show", "HEAD:draft.txt")).to.equal("draft");
    await manager.stop({ id });
    expect(world.git("for-each-ref", "refs/subagents")).to.equal("");
  });

  it("is saved after the user has deleted a branch and collected its commits", async () => {
    world.git("branch", "old", world.git("commit-tree", "HEAD^{tree}", "-m", "Old"));
    const last = latch("done");
    const work = `git switch -qc side; touch a; git add a; ${COMMIT} -m a; git switch -q --detach; touch b`;
    const model = world.model.script(bash(work), last);
    const finished = manager.run({ prompt: model.prompt, worktree: "work", mode: "foreground" }, context);
    await model.request(1);
    world.git("branch", "-D", "old");
    world.git("gc", "--quiet", "--prune=now");
    last.open();
    const { changes, warnings } = await finished;
    expect(changes?.files, String(warnings)).to.eql(["a", "b"]);
  });

  it("gives the user's identity to `git config --global`, and lets another home folder override it", async () => {
    const settings = "[user]\nname=Ann\nemail=ann@example.invalid\n[commit]\ngpgSign=true\n";
    world.write(".gitconfig", settings);
    const { value } = await inWorktree(
      `git config --global user.name; git config --global user.email; git config --global user.email b@example.invalid
      export HOME=$PWD/.git/home; mkdir $HOME; printf '[user]\nname=Suite' > $HOME/.gitconfig
      git config user.name; git config user.email; git config commit.gpgSign; true`,
    );
    expect(value).to.equal("Ann\nann@example.invalid\nSuite\nb@example.invalid\n");
    expect(world.read(".gitconfig")).to.equal(settings);
  });

  it("saves a rename by case alone where git ignores case", async () => {
    world.git("config", "core.ignoreCase", "true");
    const { changes } = await inWorktree("mv README.md Readme.md");
    expect(world.git("ls-tree", "--name-only", changes.branch)).to.equal("Readme.md");
  });

  for (const flag of ["--depth=1", "--filter=blob:none"]) {
    it(`works in a clone with ${flag}`, async () => {
      world.write("project/README.md", "second\n");
      world.commit();
      world.git("config", "uploadpack.allowFilter", "true");
      const cwd = world.path(flag.replace(/\W/g, ""));
      world.git("clone", "--quiet", flag, `file://${world.cwd}`, cwd);
      const command = `git log -p >/dev/null && echo a > a && git add a && ${COMMIT} -m a`;
      await manager.apply({ id: (await inWorktree(command, { cwd })).id });
      expect(world.read(cwd, "a")).to.equal("a\n");
      world.git("-C", cwd, "fsck");
    });
  }

  it("works with SHA-256", async () => {
    world.remove("project/.git");
    world.git("init", "--quiet", "--object-format=sha256");
    world.commit();
    await manager.apply({ id: (await inWorktree(`echo a > a; git add a; ${COMMIT} -m a`)).id });
    expect(world.read("project/a")).to.equal("a\n");
  });

  for (const store of ["lfs", "elsewhere"]) {
    it(`reads the LFS objects in .git/${store}, and brings back those of every commit`, async function () {
      if (!which.sync("git-lfs", { nothrow: true })) this.skip();
      world.git("config", "lfs.storage", store);
      world.git("lfs", "install", "--local");
      world.git("lfs", "track", "*.bin");
      world.write("project/a.bin", "one\n");
      world.commit();
      const { id, value, changes } = await inWorktree(
        `rm a.bin; git checkout -q a.bin; cat a.bin; echo two > a.bin; ${COMMIT} -am two; echo three > a.bin`,
      );
      expect(value).to.equal("one\n");
      expect(world.git("cat-file", "--filters", `${changes.branch}~:a.bin`)).to.equal("two");
      await manager.apply({ id });
      expect(world.read("project/a.bin")).to.equal("three\n");
    });
  }
});
