// `promises.test.js` loads these tests. All the stores must be at one path, so they cannot run in parallel files.

import { expect } from "chai";
import { RunAccess } from "../../lib/runs/service/run-access.ts";
import { RunStore } from "../../lib/store/run-store.ts";
import { cli } from "../support/cli.ts";
import { CHANGES_ARCHIVE, extract, filesIn, READING_BATCH } from "./format-1.js";

const APPLIED = ["plain", "joined-1", "joined-2", "joined-3", "winner", "repaired", "continuation", "first"];

describe("the changes that 503b26f applied, committed and discarded", () => {
  let world;
  let shown;
  let before;
  beforeEach(async () => {
    world = await extract(CHANGES_ARCHIVE);
    shown = JSON.parse(world.read("shown.json"));
    before = JSON.parse(world.read("before.json"));
  });
  afterEach(() => world.close());

  function idOf(name) {
    if (name === "continuation") return shown.find(({ continues }) => continues === idOf("first")).id;
    return shown.find(({ label, continues }) => label === name && !continues).id;
  }

  async function succeed(args, checkout = "project") {
    const { exitCode, stdout, stderr } = await cli(world, [...args, "--json"], { cwd: world.path(checkout) });
    expect(exitCode, `${stdout}\n${stderr}`).to.equal(0);
    return JSON.parse(stdout);
  }

  /** The outcome for each run, or the one outcome of a single run. */
  async function change(action, names, ...flags) {
    const result = await succeed([action, ...names.map(idOf), ...flags]);
    return Array.isArray(result) ? result.map(({ outcome }) => outcome) : result.outcome;
  }

  const filesOf = (checkout) => filesIn(world.path(checkout));

  for (const isRebuilt of [false, true]) {
    it(`show as they did, and undo to the earlier files${isRebuilt ? ", also from the folders alone" : ""}`, async () => {
      if (isRebuilt) world.remove("agent/subagents/store");
      expect((await succeed(["list"])).map(({ id }) => id)).to.eql(shown.map(({ id }) => id));
      expect(shown).to.have.length(17);
      const runs = new RunAccess(new RunStore(world.path("agent/subagents")));
      try {
        for (const run of shown) expect(await runs.describe(run.id)).to.deep.include(run);
        expect((await runs.describe(idOf("first"))).latest.result).to.equal(idOf("continuation"));
        const repair = shown.findLast(({ repairs }) => repairs === idOf("repaired"));
        expect((await runs.describe(idOf("repaired"))).latest.changed).to.eql([repair.id]);
      } finally {
        await runs.dispose();
      }

      const applied = filesOf("project");
      expect(await change("apply", APPLIED)).to.eql(APPLIED.map(() => "already"));
      expect(await change("apply", ["into"], "--into", "../clone", "--dry-run")).to.eql(["already"]);
      expect(filesOf("project")).to.eql(applied);

      await change("undo", ["continuation"]);
      expect(filesOf("project")).to.eql(before.continuation);
      await succeed(["undo", "--from", "../conflicting.jsonl"]);
      expect(filesOf("project")).to.eql(before.conflicting);
      await change("undo", ["joined-2"]);
      expect(world.read("project/CHANGELOG.md")).to.equal("# Changes\n\n- Mine\n- One\n- Three\n");
      await succeed(["undo", "--from", "../joined.jsonl"]);
      expect(filesOf("project")).to.eql(before.joined);
      expect(await change("undo", ["plain", "into"])).to.eql(["undone", "undone"]);
      expect(filesOf("project")).to.eql({ ...before.plain, "CHANGELOG.md": before.joined["CHANGELOG.md"] });
      expect(filesOf("clone")).to.eql(before.into);
    });
  }

  it("are not committed or paid for again, and only the unapplied survive pruning", async () => {
    const tip = world.git("rev-parse", "done");
    expect(await change("apply", ["committed-1", "committed-2"], "--branch", "done")).to.eql(["already", "already"]);
    expect(world.git("rev-parse", "done")).to.equal(tip);

    // The file that this batch read has been changed since, but only by an apply.
    const { exitCode, stderr } = await cli(world, READING_BATCH);
    expect(exitCode, stderr).to.equal(0);
    expect(world.model.requestCount).to.equal(0);

    await succeed(["prune", "--keep", "0"]);
    expect((await succeed(["list"])).map(({ label }) => label)).to.have.members(["unapplied", "killed-1", "killed-2"]);
    const spared = idOf("unapplied").slice(0, 8);
    for (const checkout of ["project", "clone"]) {
      const refs = world.git("-C", world.path(checkout), "for-each-ref", "--format=%(refname)").split("\n");
      const isUsers = (ref) => /^refs\/(heads\/(main|done)$|remotes\/)/.test(ref);
      expect(refs.filter((ref) => !isUsers(ref) && !ref.includes(spared))).to.eql([]);
    }
    await change("apply", ["unapplied"], "--no-verify");
    expect(world.read("project/unapplied")).to.equal("unapplied\n");
  });

  it("come back after a discard, and land once after an apply that was killed", async () => {
    world.git("gc", "--quiet", "--prune=now");
    expect(await change("undo", ["discarded"])).to.equal("undone");
    await change("apply", ["discarded"], "--no-verify");
    expect(world.read("project/discarded")).to.equal("discarded\n");

    const changelog = "# Changes\n\n- One\n- Two\n";
    expect(filesOf("killed")["CHANGELOG.md"].text).to.equal(changelog);
    expect(filesOf("killed")["guide.md"]).to.eql(before.killed["guide.md"]);
    await succeed(["apply", "--from", "../killed.jsonl"], "killed");
    const plainFile = (text) => ({ text, isExecutable: false });
    expect(filesOf("killed")).to.eql({
      ...before.killed,
      "CHANGELOG.md": plainFile(changelog),
      "guide.md": plainFile("A guide.\none\n"),
      two: plainFile("two\n"),
    });
    await succeed(["undo", "--from", "../killed.jsonl"], "killed");
    expect(filesOf("killed")).to.eql(before.killed);
  });
});
