import { chmodSync } from "node:fs";
import { expect } from "chai";
import { rejection } from "../../support/hooks.js";
import { bash } from "../../support/steps.ts";
import { outcomesOf, withTasks } from "./setting.js";

describe("a branch that grows", () => {
  const t = withTasks();
  const git = (...args) => t.world.git(...args);
  const subjects = (branch) => git("log", "--reverse", "--format=%s", `main..${branch}`).split("\n");
  const hook = (path, script) => {
    t.world.write(`project/${path}`, `#!/bin/sh\n${script}\n`);
    chmodSync(t.world.path("project", path), 0o755);
  };
  beforeEach(() => {
    git("config", "user.name", "Sample Owner");
    git("config", "user.email", "owner@example.invalid");
  });

  it("recognises its commits after a rebase, a review's fix and a squash", async () => {
    const ids = await t.batch(["echo 0 >> log", "echo 20 > limit; git commit -qam 'Raise the limit'"], {});
    await t.apply([ids[0]], { branch: "work" });
    t.world.write("project/upstream", "new\n");
    t.world.commit();
    git("rebase", "--quiet", "main", "work");
    t.world.write("project/log", "# Log\nzero\n");
    git("commit", "--quiet", "--all", "--message", "Fix from a review");
    expect((await rejection(t.apply(ids, { branch: "work" }))).message).to.contain("git switch --detach");
    git("switch", "--quiet", "main");
    expect(outcomesOf(await t.apply(ids, { branch: "work" }))).to.eql(["already", "applied"]);
    expect(subjects("work").slice(1)).to.eql(["Fix from a review", "Raise the limit"]);

    git("merge", "--quiet", "--squash", "work");
    git("commit", "--quiet", "--no-edit");
    expect(outcomesOf(await t.apply(ids))).to.eql(["already", "already"]);
    expect(t.read("log")).to.equal("# Log\nzero\n");
  });

  it("passes over what the user applied and committed, but not what they only applied", async () => {
    const ids = await t.stored(["echo 0 >> log", "echo 1 >> log", "echo 20 > limit"]);
    await t.apply(ids.slice(0, 2));
    t.world.commit();
    await t.apply([ids[2]]);
    expect(outcomesOf(await t.apply(ids, { branch: "work" }))).to.eql(["already", "already", "applied"]);
    expect(git("show", "work:log", "work:limit")).to.equal("# Log\n0\n1\n20");
  });

  it("adds only the correction of a run that it has", async () => {
    const [id] = await t.batch([["echo draft >> log", "sed -i.bak s/draft/final/ log; rm log.bak"]], {});
    await t.apply([id], { branch: "work" });
    git("switch", "--quiet", "work");
    git("commit", "--quiet", "--amend", "--no-edit", "--date=2020-01-01");
    git("switch", "--quiet", "main");
    const corrected = await t.manager.continue({ id, message: "Correct it", mode: "foreground" }, t.context);
    expect(outcomesOf(await t.apply([corrected.id], { branch: "work", deleteBranches: true }))).to.eql(["applied"]);
    expect(git("branch", "--list", "subagent-*")).to.equal("");
    expect(git("show", "--format=", "work")).to.contain("-draft\n+final");
  });

  it("has the user's commit-msg hook judge each message before any test, and no subagent's", async () => {
    hook(".husky/commit-msg", 'grep -q ^fix "$1" || { echo "no type"; exit 1; }\necho "$(head -1 "$1") [T-1]" > "$1"');
    hook(".husky/pre-commit", "exit 1");
    t.world.commit();
    git("config", "core.hooksPath", ".husky");
    const ids = await t.batch(["echo 'exit 1' >> .husky/commit-msg", "touch a"]);
    expect((await rejection(t.apply(ids, { branch: "work", includeFlagged: true }))).message).to.match(
      /--message.*no type/s,
    );
    expect(t.testRuns()).to.equal(0);

    const [{ warnings }] = await t.apply(ids, { branch: "work", message: "fix: {{key}}", includeFlagged: true });
    expect(warnings).to.eql(["These git hooks were not run for the commits: pre-commit."]);
    expect(subjects("work")).to.eql(["fix: 0 [T-1]", "fix: 1 [T-1]"]);
    expect(git("log", "-1", "--format=%(trailers)", "work")).to.contain(`Subagent-Run: ${ids[1]}`);

    await t.apply([ids[0]], { verify: false, includeFlagged: true });
    expect((await rejection(t.apply(ids, { branch: "other" }))).message).to.contain("A subagent wrote the hook");
  });

  it("keeps a row's text from becoming a trailer", async () => {
    const key = "Subagent-Run: other\n\nSigned-off-by: $(nobody) {{key}}";
    const { prompt } = t.world.model.script(bash("touch a"), "Done.");
    const [{ id }] = await Array.fromAsync(t.manager.batch([{ key, prompt, worktree: "work" }], {}, t.context));
    expect((await rejection(t.apply([id], { branch: "work", message: "{{kee}}" }))).message).to.contain("Nearest: key");
    await t.apply([id], { branch: "work", message: "Add a\n\n{{key}}\n\nRefs: 7" });
    expect(git("log", "-1", "--format=%b", "work").replace(/ \w{12}\s*$/, "")).to.equal(
      `> Subagent-Run: other Signed-off-by: $(nobody) {{key}}\n\nRefs: 7\nSubagent-Run: ${id}`,
    );
  });

  it("says what the repairs cost, and how to remove many branches", async () => {
    await t.batch(["echo 20 > limit", ["echo 30 > limit", "echo 30 > limit"], "touch a", "touch b", "touch c"], {});
    const { stderr } = await t.cli("apply", "--branch", "work", "--repair", "--concurrency", "1");
    expect(stderr, stderr).to.match(/The repairs of 1 run cost \$[\d.]*[1-9]/);
    expect(stderr).to.contain("5 merged runs still have a subagent-* branch. To remove those, add --delete-branches.");
  });
});
