import { expect } from "chai";
import { Git } from "../../lib/git/git.ts";
import { treeWithChanges } from "../../lib/worktrees/save/publish.ts";
import { inWorld } from "../support/hooks.js";

describe("copying a commit's changes to another", () => {
  it(
    "gives a tree, and starts only the git commands that it needs, since it is done for each commit of each run",
    inWorld(async (world) => {
      world.write("project/new", "text\n");
      world.commit();
      const git = new Git(world.cwd);
      const [from, to, treeBefore, treeAfter] = await git.resolveAll(["HEAD~", "HEAD", "HEAD~^{tree}", "HEAD^{tree}"]);
      const traced = git.with({ GIT_TRACE: world.path("trace") });

      expect(await treeWithChanges(traced, from, { from, to })).to.equal(treeAfter);
      const commands = world.read("trace").match(/(?<=built-in: git )\S+/g);
      expect(commands).to.eql(["diff-tree", "read-tree", "update-index", "write-tree"]);
      expect(await treeWithChanges(git, from, { from, to, only: () => false })).to.equal(treeBefore);
    }),
  );
});
