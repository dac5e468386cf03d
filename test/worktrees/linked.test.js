// A crash of format 1 left a linked worktree of the user's repository. Plain git makes that layout here.

import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { expect } from "chai";
import { finishWorktree } from "../../lib/worktrees/save/finish.ts";
import { inWorld } from "../support/hooks.js";
import { embed, isolate } from "../support/library.ts";

const BRANCH = "subagent-fix-01234567-89ab";

function crashedRun(world, { isDirty }) {
  isolate(world);
  const head = world.git("rev-parse", "HEAD");
  let base = head;
  if (isDirty) {
    world.write("project/private.txt", "private\n");
    world.git("add", "private.txt");
    base = world.git("commit-tree", world.git("write-tree"), "-p", head, "-m", "Uncommitted files");
    world.git("reset", "--quiet");
  }
  const path = world.path("worktrees", BRANCH);
  world.git("branch", BRANCH);
  world.git("worktree", "add", "--quiet", ...(isDirty ? ["--detach", path, base] : [path, BRANCH]));
  const slot = world.path("worktrees/pool-01234567-89ab");
  mkdirSync(slot);
  symlinkSync(path, `${slot}/tree`);
  world.write(`${path}/committed`, "committed\n");
  world.git("-C", path, "add", "committed");
  world.git("-C", path, "commit", "--quiet", "--message=By the subagent");
  world.write(`${path}/untracked`, "untracked\n");
  const repository = { root: world.cwd, commonDir: world.path("project/.git"), prefix: "" };
  return { id: "run", checkout: { ...repository, branch: BRANCH, path, slot, base, head, phase: "ready" } };
}

describe("a linked worktree that a crash left", () => {
  it(
    "is saved, and no subagent resumes in it",
    inWorld(async (world, model) => {
      const { checkout } = crashedRun(world, { isDirty: true });
      const { manager: api, context } = await embed(world);
      const [manager, parent] = [await api.manager(), await api.parent(context.extensionContext)];
      const { plan } = await manager.plan({ kind: "run", request: { prompt: "Push.", worktree: "fix" } }, parent);
      const { id } = await manager.execute({ ...plan, from: { record: { checkout } } }, parent);
      const { error, changes } = await manager.wait(id).finally(() => api.dispose());
      expect(error.message).to.contain("shares your repository's branches and remotes");
      expect([changes.files, model.requestCount]).to.eql([["committed", "untracked"], 0]);
    }),
  );

  it(
    "is saved with a warning if the verify command's writes cannot be undone",
    inWorld(async (world) => {
      const record = crashedRun(world, { isDirty: false });
      record.checkout.beforeVerify = { tree: "1".repeat(40), repositories: [] };
      const { changes, warnings = [] } = await finishWorktree(record, world.agentDir, async () => {});
      expect(changes.files).to.eql(["committed", "untracked"]);
      expect(warnings.join()).to.contain("the verify command wrote may be among the changes");
    }),
  );

  it(
    "is kept if the list of files that the agent wrote cannot be read",
    inWorld(async (world) => {
      const record = crashedRun(world, { isDirty: false });
      mkdirSync(world.path(`project/.git/worktrees/${BRANCH}/subagent-written`));
      const { warnings = [] } = await finishWorktree(record, world.agentDir, async () => {});
      expect(warnings.join()).to.contain("The worktree was kept: EISDIR");
      expect(existsSync(`${record.checkout.path}/untracked`)).to.equal(true);
    }),
  );

  for (const isDirty of [false, true]) {
    it(
      `is saved and removed, ${isDirty ? "with" : "without"} uncommitted files of the user's`,
      inWorld(async (world) => {
        const record = crashedRun(world, { isDirty });
        const status = world.git("status", "--porcelain");
        const { changes, warnings } = await finishWorktree(record, world.agentDir, async () => {});
        expect(warnings).to.equal(undefined);
        expect(changes.files).to.eql(["committed", "untracked"]);
        expect(world.git("ls-tree", "--name-only", BRANCH)).to.equal("README.md\ncommitted\nuntracked");
        expect(world.git("log", "--format=%s", BRANCH))
          .to.contain("By the subagent")
          .and.not.contain("Uncommitted");
        expect(world.git("worktree", "list").split("\n")).to.have.length(1);
        expect(existsSync(record.checkout.path)).to.equal(false);
        expect(world.git("status", "--porcelain")).to.equal(status);
      }),
    );
  }
});
