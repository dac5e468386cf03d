import { dirname } from "node:path";
import { expect } from "chai";
import { rejection } from "../../support/hooks.js";
import { findProgram } from "../../support/programs.ts";
import { bash, inOrder, never } from "../../support/steps.ts";
import { outcomesOf, RENAME, VERIFY, withTasks } from "./setting.js";

describe("the merge queue", () => {
  const t = withTasks();

  it("tests the whole once for each apply", async () => {
    const [first, second, ...others] = await t.batch(["touch a", "touch b", "touch c", "touch d"]);
    await t.manager.apply({ id: first }, t.context);
    expect(t.testRuns()).to.equal(1);
    await t.manager.apply({ id: second }, t.context);
    expect([outcomesOf(await t.apply(others)), t.testRuns()]).to.eql([["applied", "applied"], 3]);
    expect(t.world.git("for-each-ref", "refs/heads/subagent-test*")).to.equal("");
  });

  it("leaves out each task that breaks the result, names it with the output, and calls no model", async () => {
    await t.stored([RENAME, "touch a", "echo total > uses/b", "touch c", "echo total > uses/d", "touch e"]);
    const requests = t.world.model.requestCount;
    const dry = await t.cli("apply", "--dry-run", "--repair", "--json");
    expect([
      JSON.parse(dry.stdout)
        .map(({ output }) => output?.trim())
        .filter(Boolean),
      t.read("a"),
    ]).to.eql([["unknown name in uses/b", "unknown name in uses/d"], false]);
    const { exitCode, stdout } = await t.cli("apply");
    expect([exitCode, t.world.model.requestCount]).to.eql([1, requests]);
    expect(stdout)
      .to.contain(`In ${t.world.cwd}:`)
      .and.match(/^2 \(\w+\): refused.*\n +unknown name in uses\/b/m);
    expect(["a", "uses/b", "c", "uses/d", "e"].map((path) => t.read(path) !== false)).to.eql([
      true,
      false,
      true,
      false,
      true,
    ]);
  });

  it("blames no task if the command fails without them, unless it is told not to test", async () => {
    const ids = await t.stored(["touch a", "touch b"]);
    t.world.write("project/uses/mine", "unknown\n");
    expect((await rejection(t.apply(ids))).message).to.match(/without any of these changes.*uses\/mine/s);
    expect(outcomesOf(await t.apply(ids, { verify: "test ! -e b", dryRun: true }))).to.eql(["applied", "refused"]);
    expect([t.read("a"), outcomesOf(await t.apply(ids, { verify: false }))]).to.eql([false, ["applied", "applied"]]);
  });

  it("merges and tests again if the user's files change during the test", async () => {
    const ids = await t.stored(["touch a", "echo total > uses/b"]);
    const edit = `[ -e "$HOME/edited" ] || { touch "$HOME/edited"; (cd "$HOME"/proj*; ${RENAME}); }`;
    expect(outcomesOf(await t.apply(ids, { verify: `${edit}; ${VERIFY}` }))).to.eql(["applied", "refused"]);
  });

  it("joins lines that were added at one place, but only with a test and never an edit", async () => {
    const entry = (n) => `printf -- '- {\\r\\n  ${n}\\r\\n}\\r\\n' >> log`;
    const ids = await t.stored([entry(0), entry(1), "echo 20 > limit", entry(2), "echo 30 > limit"]);
    expect(outcomesOf(await t.apply(ids.slice(0, 2), { verify: false, dryRun: true }))).to.eql(["applied", "refused"]);
    const resolved = await t.apply(ids);
    expect(resolved.map(({ joined, conflicts }) => joined ?? conflicts)).to.eql([
      undefined,
      ["log"],
      undefined,
      ["log"],
      ["limit"],
    ]);
    expect(t.read("log")).to.equal(`# Log\n${[0, 1, 2].map((n) => `- {\r\n  ${n}\r\n}\r\n`).join("")}`);
  });

  it("has tasks repair their conflicts one after another, and their breaks", async () => {
    const add = (n) => [
      `echo ${10 + n} > limit`,
      `grep -q '^<<<<<<<' limit && echo $(($(sed -n 2p limit) + ${n})) > limit`,
    ];
    const tasks = [RENAME, add(1), add(2), ["echo total > uses/b", "cat names > uses/b"], add(4)];
    const ids = await t.batch(tasks, { verify: VERIFY, concurrency: 3 });
    const resolved = await t.apply(ids, { repair: true });
    expect(resolved.map(({ outcome, reason, repairedBy }) => reason ?? [outcome, !!repairedBy].join())).to.eql(
      [false, false, true, true, true].map((it) => `applied,${it}`),
    );
    expect([t.read("limit"), t.read("uses/b")]).to.eql(["17\n", "sum\n"]);
    expect(t.scripts[3].requests.at(-1).users.join()).to.contain("unknown name in uses/b");
    expect(
      (await t.manager.inspect({})).filter(
        ({ id, unapplied }) => unapplied && resolved.some((it) => it.repairedBy === id),
      ),
    ).to.eql([]);
  });

  it("bounds the rounds, and never applies leftover markers, however the run is named", async () => {
    const ids = await t.batch(["echo 20 > limit", ["echo 30 > limit", "true", "sed -i 1d limit"]]);
    const [, { reason }] = await t.apply(ids, { repair: true });
    expect([reason, t.scripts[1].requests.length]).to.satisfy(
      ([text, count]) => /left conflict markers/.test(text) && count === 6,
      reason,
    );
    const repair = (await t.manager.inspect({})).findLast(({ continues }) => continues);
    await rejection(t.manager.apply({ id: repair.id, verify: false }));
    expect(t.read("limit")).to.equal("20\n");
  });

  it("keeps repairs under the batch's cap, or under its own", async () => {
    const dear = { ...bash("echo 30 > limit"), usage: { input: 900_000, output: 0 } };
    const repair = { ...bash("echo 50 > limit"), usage: { input: 200_000, output: 0 } };
    const ids = await t.batch(["echo 20 > limit", [dear, repair]], { maxCostUsd: 1, concurrency: 1 });
    expect((await t.apply(ids, { repair: true }))[1].reason).to.contain("cap");
    const requests = t.world.model.requestCount;
    expect((await t.apply(ids, { repair: true }))[1].reason).to.contain("--max-cost");
    expect(t.world.model.requestCount).to.equal(requests);
    t.scripts[1].steps.push("Done.");
    expect([outcomesOf(await t.apply(ids, { repair: true, maxCostUsd: 1 })), t.read("limit")]).to.eql([
      ["already", "applied"],
      "50\n",
    ]);
  });

  it("goes on from a repair's edits after a kill", async () => {
    const ids = await t.batch(["echo 20 > limit", "echo 30 > limit"], {});
    t.scripts[1].steps.push(bash("echo 50 > limit"), inOrder(never, "Done."));
    const killed = t.cli("apply", "--repair");
    await t.scripts[1].request(3);
    killed.kill("SIGKILL");
    await killed;
    expect(t.read("limit")).to.equal("10\n");
    expect([outcomesOf(await t.apply(ids, { repair: true })), t.read("limit")]).to.eql([
      ["applied", "applied"],
      "50\n",
    ]);
    expect(t.scripts[1].requests.map(({ turn }) => turn)).to.eql([0, 1, 2, 3, 3]);
  });

  it("builds a branch without the user's uncommitted work, and adds to it later", async () => {
    for (const [key, value] of [
      ["name", "Sample Owner"],
      ["email", "owner@example.invalid"],
    ])
      t.world.git("config", `user.${key}`, value);
    t.world.write("project/notes", "private\n");
    t.world.write("project/log", "# Log\nprivate\n");
    const ids = await t.batch([RENAME, "echo more >> notes", ["echo total > uses/b", "cat names > uses/b"]]);
    const before = t.world.git("status", "--porcelain", "--branch");
    const first = await t.apply(ids, { branch: "done" });
    expect([outcomesOf(first), first[1].reason]).to.eql([
      ["applied", "refused", "refused"],
      "It depends on your uncommitted work in notes. Commit that first.",
    ]);
    expect(outcomesOf(await t.apply(ids, { branch: "done", repair: true }))).to.eql(["already", "refused", "applied"]);
    expect(t.world.git("log", "--format=%an: %s: %b", "main..done").match(/^Sample.*/gm)).to.eql(
      [2, 0].map((n) => `Sample Owner: ${t.scripts[n].prompt}: Done.`),
    );
    expect(t.world.git("log", "-p", "done")).not.to.contain("private");
    expect(t.world.git("status", "--porcelain", "--branch")).to.eql(before);
    for (const branch of ["main", "-x", "a..b"])
      expect((await rejection(t.apply(ids, { branch }))).code).to.equal("INVALID_METADATA");
  });

  it("does not add a line again in a clone that has it reworded, but does in one that lacks it", async () => {
    const ids = await t.stored(["echo '- Added' >> log"], {});
    t.world.git("clone", "--quiet", ".", t.world.path("behind"));
    await t.apply(ids);
    t.world.write("project/log", "# Log\n- Reworded\n");
    t.world.commit();
    t.world.git("clone", "--quiet", ".", t.world.path("current"));
    const into = async (name) => outcomesOf(await t.apply(ids, { into: t.world.path(name), verify: "true" }));
    expect([await into("current"), await into("behind")]).to.eql([["already"], ["applied"]]);
    expect(t.world.read("current/log")).to.equal("# Log\n- Reworded\n");
  });

  it("applies into another clone, and undoes there", async () => {
    t.world.git("clone", "--quiet", ".", "../second");
    const ids = await t.stored(["echo 20 > limit", "touch a"]);
    const { stdout, stderr } = await t.cli("apply", "--into", "../second");
    expect(stdout, stderr).to.contain(`In ${t.world.path("second")}:`);
    expect([t.world.read("second/limit"), t.read("limit"), t.testRuns()]).to.eql(["20\n", "10\n", 1]);
    await t.manager.undo({ ids });
    expect(t.world.git("-C", "../second", "status", "--porcelain")).to.equal("");
  });

  it("brings the content of a Git LFS file to another clone", async () => {
    process.env.PATH = t.world.env.PATH = `${dirname(await findProgram("git-lfs"))}:${process.env.PATH}`;
    t.world.write("project/.gitattributes", "*.png filter=lfs diff=lfs merge=lfs -text\n");
    t.world.commit();
    t.world.git("clone", "--quiet", ".", "../with-lfs");
    for (const clone of [".", "../with-lfs"]) t.world.git("-C", clone, "lfs", "install", "--local", "--skip-repo");
    t.world.git("-C", "../with-lfs", "remote", "remove", "origin");
    await t.batch(["echo pixels > shot.png"]);
    const { stderr } = await t.cli("apply", "--into", "../with-lfs");
    expect(t.world.read("with-lfs/shot.png"), stderr).to.equal("pixels\n");
  });

  it("names the run that a conflict is with", async () => {
    const ids = await t.stored(["touch a", "echo 20 > limit", "echo 30 > limit"]);
    const [, , { reason }] = await t.apply(ids);
    expect(ids.map((id) => reason.includes(`Also changed by ${id.slice(0, 8)}`))).to.eql([false, true, false]);
  });

  it("takes a library run that has its own directory, verify command and budget", async () => {
    const { prompt } = t.world.model.script(bash("touch made"), "Done.");
    const request = { prompt, mode: "foreground", worktree: "work", cwd: "uses", verify: "test -e a -a -e made" };
    expect((await t.manager.run({ ...request, budget: { maxTurns: 1 } }, t.context)).error.code).to.equal(
      "BUDGET_EXHAUSTED",
    );
    const { id } = await t.manager.run(request, t.context);
    t.world.remove("project/uses/a");
    expect((await rejection(t.manager.apply({ id }, t.context))).code).to.equal("VERIFY_FAILED");
  });
});
