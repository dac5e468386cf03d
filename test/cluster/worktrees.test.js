import { expect } from "chai";
import { bash, echoTool } from "../support/steps.ts";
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
});
