import { existsSync, mkdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { resumePoint } from "../../lib/runs/service/earlier-work.ts";
import { removeStaleLocks } from "../../lib/worktrees/branches.ts";
import { COMMIT, withRepository } from "../support/repository.js";
import { bash, call, echoTool, inOrder } from "../support/steps.ts";

describe("saving a worktree after a setback", () => {
  let world;
  let manager;
  let context;
  const { inWorktree, restart } = withRepository((shared) => {
    ({ world, manager, context } = shared);
  });

  /** A new manager tries again to finish each worktree that was kept. */
  const afterRestart = async ({ id }) => {
    await restart();
    return manager.inspect({ id });
  };

  it("measures a kept worktree's changes from the same files each time", async () => {
    mkdirSync(world.path("project/vendor"));
    world.git("update-index", "--add", "--cacheinfo", `160000,${world.git("rev-parse", "HEAD")},vendor`);
    world.write("project/.gitignore", "local.txt\n");
    world.git("add", ".gitignore");
    world.git("commit", "--quiet", "--message=Add a submodule");
    world.write("project/local.txt", "private\n\n\n\n\nold\n");
    world.write("project/README.md", "A sample project.\nUncommitted.\n");
    const { prompt } = world.model.script(
      call("write", { path: "local.txt", content: "private\n\n\n\n\nnew\n" }),
      bash("mkdir -p vendor; touch vendor/inner; echo more >> README.md"),
      "Done.",
    );
    const first = await manager.run({ prompt, worktree: "work", mode: "foreground" }, context);
    expect(first.warnings.join()).to.contain("submodule vendor has work");
    const patch = world.read(first.changes.patch);
    expect(patch).to.contain("\n Uncommitted.\n+more\n").and.contain("\n-old\n+new\n");

    expect(world.read((await afterRestart(first)).changes.patch)).to.equal(patch);
    world.remove(`${first.worktree.path}/vendor/inner`);
    const last = await afterRestart(first);
    expect(last).to.not.have.any.keys("worktree", "warnings");
    expect(world.read(last.changes.patch)).to.equal(patch);
    expect(world.git("log", "--patch", last.changes.branch)).to.not.contain("private");
    await manager.apply({ id: first.id });
    expect(world.read("project/local.txt")).to.equal("private\n\n\n\n\nnew\n");
    expect(world.read("project/README.md")).to.equal("A sample project.\nUncommitted.\nmore\n");
  });

  const ownRefs = (branch) => [`refs/heads/${branch}`, `refs/subagents/${branch}`, `refs/subagents/${branch}.start`];

  /** Runs the command, and then leaves the locks that a killed `git update-ref` would. */
  const withLocksLeft = (command) =>
    inWorktree(`${command}; git branch --show-current`, {
      last: (request) => {
        for (const name of ownRefs(echoTool(request).trim())) world.write(`project/.git/${name}.lock`, "");
        return "Done.";
      },
    });

  it("clears stale locks on the run's own refs, with changes or without", async () => {
    const changed = await withLocksLeft("touch x");
    expect(changed.warnings ?? []).to.eql([]);
    expect(changed.changes.files).to.eql(["x"]);
    expect(await withLocksLeft("true")).to.have.keys("id", "state", "value");
  });

  it("leaves the locks that may be the user's", async () => {
    const locks = ["packed-refs", "refs/heads/main"].map((name) => world.write(`project/.git/${name}.lock`, ""));
    await removeStaleLocks({ commonDir: world.path("project/.git"), branch: "subagent-work" });
    expect(locks.filter(existsSync)).to.eql(locks);
  });

  it("keeps both histories if a resumed run makes a repository at the same path again", async () => {
    const makeRepository = (name) => `git init -q own; cd own; touch ${name}; git add .; ${COMMIT} -m ${name}`;
    const { prompt } = world.model.script(
      bash(makeRepository("first")),
      inOrder({ status: 400, text: "Refused." }, bash(`git rm -rq own; ${makeRepository("second")}`)),
      "Done.",
    );
    const service = await manager.manager();
    const parent = await manager.parent(context.extensionContext);
    const { plan } = await service.plan({ kind: "run", request: { prompt, worktree: "work" } }, parent);
    const { id } = await service.execute(plan, parent);
    expect((await service.wait(id)).changes.files).to.eql(["own/first"]);
    await service.execute({ ...plan, options: { id }, from: await resumePoint(id, service.store) }, parent);
    const { changes, warnings } = await service.wait(id);
    expect(warnings ?? []).to.eql([]);
    expect(changes.files).to.eql(["own/second"]);
    const subjectIn = (folder) => world.git("-C", join(dirname(changes.patch), folder, "own"), "log", "--format=%s");
    expect(["repositories", "repositories-2"].map(subjectIn)).to.eql(["first", "second"]);
  });

  it("says that work may be lost if the worktree's directory is gone", async () => {
    const run = await inWorktree(`touch x; git add x; ${COMMIT} -m x; pwd`, {
      last: (request) => {
        world.remove(echoTool(request).trim());
        return "Done.";
      },
    });
    expect(run).to.have.keys("id", "state", "value", "warnings");
    expect(run.warnings.join()).to.match(/worktree.*run-\w+.*was deleted.*is lost/);
  });
});
