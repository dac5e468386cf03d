import { existsSync, readdirSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, killedApply } from "../../support/cli.ts";
import { withRepository } from "../../support/repository.js";
import { bash } from "../../support/steps.ts";
import { storeRun } from "../../support/stored-runs.ts";

describe("applying and discarding many runs", () => {
  let world;
  let host;
  const { inWorktree } = withRepository((shared) => {
    world = shared.world;
    host = shared;
  });
  const files = () => readdirSync(world.cwd).filter((name) => name !== ".git" && name !== "README.md");
  const branches = () => world.git("branch", "--list", "subagent-*").split("\n").filter(Boolean);
  const outcomes = async (...args) => {
    const { exitCode, stdout } = await cli(world, [...args, "--json"]);
    return [
      exitCode,
      JSON.parse(stdout)
        .map(({ outcome }) => outcome)
        .join(" "),
    ];
  };

  /** A task is a command, or a function that makes the run. The lines are in the reverse of the input's order. */
  async function resultsOf(tasks) {
    const lines = [];
    for (const [key, task] of Object.entries(tasks)) {
      const { id } = typeof task === "string" ? await storeRun(host, task, { name: key }) : await task();
      lines.unshift({ key, id, position: lines.length + 1 });
    }
    return { path: world.write("results.jsonl", jsonLines(lines)), ids: lines.map(({ id }) => id).reverse() };
  }

  it("goes in input order and on past a conflict, as the dry run said, and can be repeated", async () => {
    world.write("project/shared", "1\n2\n3\n4\n5\n");
    const { path } = await resultsOf({
      first: "sed -i s/1/first/ shared",
      rival: "sed -i s/1/rival/ shared; touch half",
      beside: "sed -i s/5/beside/ shared; touch own",
      idle: "true",
      broken: () => inWorktree("touch broken", { last: { status: 400 } }),
    });
    const expected = [1, "applied refused applied unchanged skipped"];
    expect(await outcomes("apply", "--from", path, "--dry-run", "--delete-branches")).to.eql(expected);
    expect([files(), branches().length]).to.eql([["shared"], 4]);
    expect(await outcomes("apply", "--from", path)).to.eql(expected);
    expect([files(), world.read("project/shared")]).to.eql([["own", "shared"], "first\n2\n3\n4\nbeside\n"]);

    const again = await cli(world, ["apply", "--from", "-", "--delete-branches"], {
      input: world.read("results.jsonl"),
    });
    expect(again.stdout).to.match(
      /^rival \(\w{8}\): refused\. .* in shared\. Nothing was changed\. Add --repair .*\n0 applied, 2 applied before, 1 with no changes, 1 skipped, 1 refused\.$/m,
    );
    expect([again.exitCode, branches().length]).to.eql([1, 2]);

    const discarded = [0, "discarded discarded discarded unchanged discarded"];
    expect([await outcomes("discard", "--from", path, "--dry-run"), branches().length]).to.eql([discarded, 2]);
    expect([await outcomes("discard", "--from", path), branches()]).to.eql([discarded, []]);
    expect(await outcomes("discard", "--from", path)).to.eql([0, "already already already unchanged already"]);
    expect(files()).to.eql(["own", "shared"]);
  });

  it("refuses only the run that meets another's folder, rename or an ignored file", async () => {
    world.write("project/.gitignore", "local\n");
    world.write("project/old", "1\n2\n3\n4\n5\n");
    const { ids } = await resultsOf({
      folder: "mkdir x; touch x/y; mv old new",
      file: "touch x lost",
      follows: "echo 6 >> old",
      ignored: "touch local lost; git add -f local",
      last: "touch last",
    });
    world.write("project/local/mine", "mine");
    expect(await outcomes("apply", ...ids, ids[0])).to.eql([1, "applied refused applied refused applied"]);
    expect(files()).to.eql([".gitignore", "last", "local", "new", "x"]);
    expect(world.read("project/new")).to.equal("1\n2\n3\n4\n5\n6\n");
  });

  it("keeps a branch that the user has added to or checked out", async () => {
    const { path } = await resultsOf({ added: "touch a", open: "touch b", plain: "touch c" });
    const [added, open] = branches().map((line) => line.trim());
    world.git("branch", "--force", added, "main");
    world.git("worktree", "add", "--quiet", world.path("elsewhere"), open);
    const { exitCode, stdout } = await cli(world, ["apply", "--from", path, "--delete-branches"]);
    expect([exitCode, files(), branches().map((line) => line.replace(/^\W+/, ""))]).to.eql([
      0,
      ["a", "b", "c"],
      [added, open],
    ]);
    expect(stdout).to.match(/^open .*: applied\. Its branch stays/m);
    expect(await outcomes("discard", "--from", path)).to.eql([1, "discarded refused discarded"]);
  });

  it("is finished by the same command after a kill", async () => {
    const { path } = await resultsOf({ a: "touch a1 a2", b: "touch b1 b2", c: "touch c1" });
    expect((await killedApply(world, `--from=${path}`, 3)).signal).to.equal("SIGKILL");
    expect(["b1", "b2"].map((name) => existsSync(world.path("project", name)))).to.eql([true, false]);
    expect(await outcomes("apply", "--from", path)).to.eql([0, "applied applied applied"]);
    expect(files()).to.eql(["a1", "a2", "b1", "b2", "c1"]);
  });

  it("changes nothing when the results are not whole", async () => {
    const { path } = await resultsOf({ a: "touch a" });
    world.write("results.jsonl", `${world.read("results.jsonl")}{"key":"b","i`);
    const { exitCode, stderr } = await cli(world, ["apply", "--from", path]);
    expect(exitCode, stderr).to.equal(2);
    expect(stderr).to.contain("line 2: it is not a batch's result");
    expect(files()).to.eql([]);
  });

  for (const order of ["first second", "second", "second first"]) {
    it(`gives a continuation's files when it and its run are applied as: ${order}`, async () => {
      world.write("project/line", "zero\n");
      const { id: first } = await inWorktree("echo one > line; touch scratch");
      const { prompt } = world.model.script(bash("echo two > line; rm scratch"), "done");
      const ids = { first, second: JSON.parse((await cli(world, ["continue", first, prompt, "--json"])).stdout).id };
      for (const name of order.split(" ")) await cli(world, ["apply", ids[name]]);
      expect([files(), world.read("project/line")]).to.eql([["line"], "two\n"]);
    });
  }

  it("continues with the message although the clock has stepped back", async () => {
    const { id } = await inWorktree("true");
    const clock = world.write("clock.mjs", "const { now } = Date; Date.now = () => now() - 3_600_000;");
    const env = { ...world.env, NODE_OPTIONS: `--import=${clock}` };
    expect((await cli(world, ["continue", id, world.model.script("new").prompt], { env })).stdout).to.equal("new");
  });
});
