import { existsSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../../support/cli.ts";
import { eventually } from "../../support/processes.ts";
import { Cluster } from "../../support/queue.ts";
import { bash, echoTool, latch } from "../../support/steps.ts";
import { POOL_SETTINGS, ROLES, World } from "../../support/world.ts";
import { machineOf } from "./setting.js";

const NODES = ["east", "west"];
const ROLE = "---\ndescription: Joins\ntools: ['!write']\nverify: grep -q . joined-*\n---\nYou join files.\n";

describe("a batch of two tasks on two nodes", () => {
  let world, cluster, firstRequests, bundles, results;

  before(async () => {
    world = await World.create();
    cluster = await Cluster.start(world);
    world.write("project/.gitignore", ".env\n");
    world.commit();
    await Promise.all(NODES.map((name) => cluster.machine(name, ["--concurrency", "1"])));
    for (const name of NODES) world.write(`${name}/project/.env`, `${name}\n`);
    world.write("project/unpushed.txt", "committed here\n");
    world.commit();
    world.write("project/AGENTS.md", "Not even committed.\n");
    world.write(`${ROLES}/joiner.md`, ROLE);
    world.write(POOL_SETTINGS, { worktreeSetup: { copy: [".env"] } });

    const latches = [0, 1].map((n) => latch(bash(`cat unpushed.txt AGENTS.md > joined-${n}; cat .env`)));
    const scripts = latches.map((step) => world.model.script(step, echoTool));
    world.write("tasks.jsonl", jsonLines(scripts.map(({ prompt }) => ({ prompt }))));
    const batch = cluster.batch("--role", "joiner");
    firstRequests = await Promise.all(scripts.map((script) => script.request()));
    bundles = await cluster.redis.hlen((await cluster.redis.keys("*:code"))[0]);
    for (const step of latches) step.open();
    const { exitCode, stderr } = await batch;
    expect(exitCode, stderr).to.equal(0);
    results = resultsIn(world.read("out.jsonl"));
  });
  after(() => cluster.close().then(() => world.close()));

  it("sends the coordinator's files once, and its role and context to each task", () => {
    expect(bundles).to.equal(1);
    expect(firstRequests[0].system).to.contain("You join files.").and.contain("Not even committed.");
    expect(firstRequests[0].tools).to.eql(["bash", "edit", "read"]);
  });

  it("uses each node's own key and secrets", () => {
    expect(firstRequests.map(machineOf).sort()).to.eql(NODES);
    expect(results.map(({ value }) => value.trim())).to.eql(firstRequests.map(machineOf));
  });

  it("brings each run back, so that it can be read and continued", async () => {
    const [{ id, accounting }] = results;
    expect(accounting.input).to.equal(200);
    expect((await cli(world, ["transcript", id])).stdout).to.contain("cat unpushed.txt");
    const continuation = world.model.script(bash("cat joined-0"), echoTool);
    expect((await cli(world, ["continue", id, continuation.prompt])).stdout).to.contain("committed here");
  });

  it("brings the edits back as changes to apply", async () => {
    expect(results[0].changes.files).to.eql(["joined-0"]);
    expect(results[0].warnings.join()).to.contain("subagents apply");
    expect((await cli(world, ["apply", "--from", "../out.jsonl"])).exitCode).to.equal(0);
    expect(world.read("project/joined-1")).to.equal("committed here\nNot even committed.\n");
  });

  it("leaves nothing on a node or on the server", async () => {
    const git = (...args) => world.git("-C", world.path("east/project"), ...args);
    await eventually(() => git("branch", "--list", "subagent-*") === "");
    expect([git("status", "--porcelain"), git("worktree", "list").split("\n").length]).to.eql(["", 1]);
    expect(existsSync(world.path("east/project/AGENTS.md"))).to.equal(false);
    await eventually(async () => (await cluster.redis.keys("*")).every((key) => key.startsWith("subagents:machines")));
  });
});
