import { writeFileSync } from "node:fs";
import { expect } from "chai";
import { cli } from "../support/cli.ts";
import { COMMIT, withRepository } from "../support/repository.js";
import { bash, echoTool } from "../support/steps.ts";

describe("the user's uncommitted files", () => {
  let world;
  let manager;
  let context;
  const { inWorktree } = withRepository((shared) => ({ world, manager, context } = shared));
  beforeEach(() => {
    world.write("project/plan.txt", "committed\n");
    world.commit();
    world.write("project/plan.txt", "private edit\n");
    world.write("project/private.txt", "private file\n");
    writeFileSync(Buffer.concat([Buffer.from(world.path("project/private-")), Buffer.of(0xff)]), "private name\n");
  });
  const PUBLISHED = "git log --branches --patch --format= | grep -c private";
  const published = () => world.git("log", "--branches", "--tags", "--patch", "--format=");

  for (const [how, command, subjects] of [
    ["edits", "echo a > a", ["Work of subagent"]],
    ["commits", `echo a > a; git add a; ${COMMIT} -m one; touch b; git add b; ${COMMIT} -m two`, ["two", "one"]],
    ["amends", `echo a > a; git add a; ${COMMIT} --amend -m amended`, undefined],
    ["tags and branches without switching", `git tag start; git branch backup; echo a > a`, undefined],
    ["starts a branch from main", `git checkout -qb fix main; echo a > a; git add a; ${COMMIT} -m fix`, undefined],
    ["makes a branch", `git switch -qc mine; echo a > a; git add a; ${COMMIT} -m mine`, ["mine"]],
    [
      "stashes",
      "echo x >> README.md; git -c user.name=a -c user.email=a@example.invalid stash -q; echo a > a",
      undefined,
    ],
  ]) {
    it(`are on no branch when the agent ${how}, and its changes still apply after a gc`, async () => {
      const { id, changes } = await inWorktree(command);
      expect(published()).not.to.contain("private");
      expect(world.git("show", `${changes.branch}:a`)).to.equal("a");
      const log = world.git("log", "--format=%s", `main..${changes.branch}`).replace(/ [\w-]{36}/, "");
      if (subjects) expect(log.split("\n")).to.eql(subjects);
      world.git("gc", "--quiet", "--prune=now");
      await manager.apply({ id });
      expect([world.read("project/a"), world.read("project/plan.txt")]).to.eql(["a\n", "private edit\n"]);
      await manager.discard({ id });
      expect(world.git("for-each-ref", "refs/heads/subagent-*")).to.equal("");
      await cli(world, ["prune", "--keep", "0"]);
      expect(world.git("for-each-ref", "refs/subagents")).to.equal("");
    });
  }

  it("are on no branch while the run lasts, though the agent has them", async () => {
    expect((await inWorktree(`cat plan.txt private.txt; ${PUBLISHED}; true`)).value).to.equal(
      "private edit\nprivate file\n0\n",
    );
  });

  it("cannot be pushed by the agent", async () => {
    world.git("init", "--quiet", "--bare", "../remote.git");
    const { value } = await inWorktree(`git push ${world.path("remote.git")} HEAD:refs/heads/fix`);
    expect(value).to.contain("would publish");
    expect(world.git("ls-remote", "../remote.git")).to.equal("");
  });

  it("do not make us rewrite a branch of the user's that the agent looks at", async () => {
    const feature = world.git("commit-tree", "-p", "HEAD~", "-m", "Feature", "HEAD~^{tree}");
    world.git("branch", "feature", feature);
    world.remove("project/plan.txt");
    await inWorktree("git checkout -q feature");
    expect(world.git("rev-parse", "feature")).to.equal(feature);
  });

  it("reach a continuation, with a commit that the user added to the branch", async () => {
    const first = await inWorktree("echo a > a");
    world.git("worktree", "add", "--quiet", "../review", first.changes.branch);
    world.write("review/review.txt", "reviewed\n");
    world.git("-C", "../review", "add", ".");
    world.git("-C", "../review", "commit", "--quiet", "--message=Review");
    world.git("worktree", "remove", "../review");
    const { prompt } = world.model.script(bash("cat a private.txt review.txt; touch b"), echoTool);
    const { value, changes } = await manager.continue({ id: first.id, message: prompt, mode: "foreground" }, context);
    expect([value, changes.files]).to.eql(["a\nprivate file\nreviewed\n", ["a", "b", "review.txt"]]);
    expect(published()).not.to.contain("private");
  });
});
