import { dirname } from "node:path";
import { expect } from "chai";
import { cli } from "../../support/cli.ts";
import { findProgram } from "../../support/programs.ts";
import { bash, echoTool, latch } from "../../support/steps.ts";
import { inCluster } from "./setting.js";

describe("a queue worker's worktrees", () => {
  it(
    "are pooled, and have the ignored files of the worker's own clone",
    inCluster(async ({ world, cluster, tasks, results }) => {
      world.write("project/.gitignore", "node_modules/\n");
      world.commit();
      await cluster.machine("east", ["--concurrency", "1"]);
      world.write("project/node_modules/owner", "coordinator\n");
      world.write("east/project/node_modules/owner", "east\n");
      tasks(...Array(3).fill([bash("cat node_modules/owner; echo spoilt > node_modules/owner"), echoTool]));
      const { exitCode, stderr } = await cluster.batch("--install", "echo ran >> $HOME/installs");
      expect(exitCode, stderr).to.equal(0);
      expect(results().map(({ value }) => value.trim())).to.eql(["east", "east", "east"]);
      expect(world.read("east/installs")).to.equal("ran\n");
    }),
  );

  it(
    "halt the batch for a broken verify command, and lose no paid turn",
    inCluster(async ({ world, cluster, tasks, results }) => {
      await cluster.machine("east", ["--concurrency", "2"]);
      tasks(...Array(6).fill([bash("echo edit > edited"), "done"]));
      const batch = () => cluster.batch("--verify", "cat $HOME/service", "--verify-rounds", "0");
      const { exitCode, stderr } = await batch();
      expect([exitCode, world.model.requestCount]).to.eql([1, 3 * 2]);
      expect(stderr).to.contain("untouched worktree");
      world.write("east/service", "up\n");
      expect((await batch()).exitCode).to.equal(0);
      expect(results().map(({ changes }) => changes.files)).to.eql(Array(6).fill(["edited"]));
      expect(world.model.requestCount).to.equal(6 * 2);
    }),
  );

  it(
    "check each task with its own verify command and scope",
    inCluster(async ({ world, cluster, tasks, results }) => {
      await cluster.machine("east");
      tasks([bash("echo a > 0.txt"), "done"], [bash("echo a > 0.txt"), "done"], ["done"]);
      const checks = ["--verify", "test -f {{key}}.txt", "--scope", "{{key}}.txt"];
      await cluster.batch(...checks, "--worktree", "work", "--verify-rounds", "0");
      const [good, stray, lazy] = results().toSorted((a, b) => a.key - b.key);
      expect((await cli(world, ["show", good.id])).stdout).to.match(/Verified by +test -f 0.txt/);
      expect(stray.error.message).to.contain("Scope: 1.txt\nOutside it:\n0.txt");
      expect(lazy.error.message).to.contain("test -f 2.txt, exited");
    }),
  );

  it(
    "give changes that the coordinator judges",
    inCluster(async ({ world, cluster, tasks, results }) => {
      world.write("project/check.sh", "false\n");
      world.commit();
      await cluster.machine("east");
      tasks([bash("echo true > check.sh"), "done"]);
      await cluster.batch("--verify", "sh check.sh");
      expect(results()[0].flags).to.eql([
        { file: "check.sh", reason: "changes a script that the verify command runs" },
      ]);
    }),
  );

  it(
    "send Git LFS files both ways, survive git gc, and leave no pack or ref",
    inCluster(async ({ world, cluster, tasks, results }) => {
      const PATH = `${dirname(await findProgram("git-lfs"))}:${world.env.PATH}`;
      Object.assign(world.env, { PATH });
      world.git("lfs", "install", "--skip-repo");
      world.write("project/.gitattributes", "*.png filter=lfs diff=lfs merge=lfs -text\n");
      world.commit();
      cluster.furnish("east");
      world.write("east/.gitconfig", world.read(".gitconfig"));
      await cluster.machine("east");
      world.write("project/draft.png", "draft\r\n");
      const answer = latch("done");
      const [script] = tasks([bash("cat draft.png draft.png > shot.png"), answer]);
      const batch = cluster.batch();
      await script.request(1);
      world.git("gc", "--quiet", "--prune=now");
      answer.open();
      expect((await batch).exitCode).to.equal(0);

      expect((await cli(world, ["apply", results()[0].id])).exitCode).to.equal(0);
      expect(world.read("project/shot.png")).to.equal("draft\r\ndraft\r\n");
      expect(world.git("count-objects", "-v")).to.contain("packs: 1\n");
      expect(world.git("for-each-ref", "refs/subagent-batches")).to.equal("");
    }),
  );
});
