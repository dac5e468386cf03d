import { chmodSync, existsSync, mkdirSync, readFileSync, statSync } from "node:fs";
import { expect } from "chai";
import { killedApply } from "../../support/cli.ts";
import { rejection } from "../../support/hooks.js";
import { outcomesOf, withTasks } from "./setting.js";

const spaced = (first, last) => `${first}\n${"middle\n".repeat(9)}${last}\n`;

describe("writing to the user's files", () => {
  const t = withTasks();
  const git = (...args) => t.world.git(...args);
  const modeOf = (path) => statSync(t.world.path("project", path)).mode & 0o777;
  /** A verify command that passes, and does this in the user's checkout the first time. */
  const meanwhile = (command) =>
    `[ -e "$HOME/done" ] || { touch "$HOME/done"; cd "$HOME"/proj*; env -i PATH=/usr/bin:/bin HOME="$HOME" sh -c '${command}'; }`;
  beforeEach(() => {
    t.world.remove("done");
    git("config", "user.name", "Sample Owner");
    git("config", "user.email", "owner@example.invalid");
  });

  it("goes by content when the user stashes and pops during the test", async () => {
    t.world.write("project/limit", "mine\n");
    const ids = await t.stored(["echo 0 >> log", "echo 1 >> log; echo more >> limit"], {});
    await t.apply(ids, { verify: meanwhile("git stash -q && git stash pop -q") });
    expect(t.read("log")).to.equal("# Log\n0\n1\n");
    await t.manager.undo({ ids });
    expect([git("status", "--porcelain"), t.read("limit")]).to.eql(["M limit", "mine\n"]);
  });

  it("tests once more if another file keeps changing, and then names that file", async () => {
    const ids = await t.stored(["touch a"], {});
    const [{ outcome, warnings }] = await t.apply(ids, {
      verify: 'echo >> "$HOME/tests"; cd "$HOME"/proj*; echo >> busy',
    });
    expect([outcome, t.testRuns(), t.read("a")]).to.eql(["applied", 2, ""]);
    expect(warnings.join()).to.contain("busy");
  });

  it("writes nothing after a switch of branch, or during a rebase", async () => {
    const ids = await t.stored(["touch a"], {});
    const [switched] = await t.apply(ids, { verify: meanwhile("git switch -qc other") });
    expect(switched.reason).to.match(/from main to other.*Nothing was changed/);
    git("-c", "sequence.editor=echo break >", "rebase", "--quiet", "--interactive", "HEAD");
    expect((await t.apply(ids))[0].reason).to.contain("rebase is in progress");
    expect(t.read("a")).to.equal(false);
  });

  it("brings back exact bytes, modes and folders, and removes ignored files that the run made", async () => {
    t.world.write("project/.gitignore", "*.local\nnotes\n");
    t.world.write("project/.gitattributes", "*.txt text\n");
    for (const path of ["private/key", "Notes"]) t.world.write(`project/${path}`, "old\n");
    t.world.write("project/crlf.txt", "one\r\n");
    t.world.commit();
    chmodSync(t.world.path("project/private/key"), 0o600);
    chmodSync(t.world.path("project/private"), 0o700);
    const [id, clash] = await t.stored(
      [
        "rm -r private; echo two >> crlf.txt; touch a.local; git add -f a.local; mkdir empty; touch empty/a",
        "echo agent > notes; git add -f notes",
      ],
      {},
    );
    mkdirSync(t.world.path("project/empty"));
    t.world.write("project/notes", "mine\n");
    expect(outcomesOf(await t.apply([id, clash]))).to.eql(["applied", "refused"]);
    await t.manager.undo({ id });
    expect(["crlf.txt", "a.local", "notes"].map(t.read)).to.eql(["one\r\n", false, "mine\n"]);
    expect([modeOf("private"), modeOf("private/key")]).to.eql([0o700, 0o600]);
    expect(existsSync(t.world.path("project/empty"))).to.equal(true);
  });

  it("keeps what a filter hides in the file, or else names its copy and brings it back", async () => {
    t.world.write("project/.gitattributes", "*.nb filter=strip\n");
    git("config", "filter.strip.clean", "sed /^out:/d");
    const notebook = spaced("in: one\nout: results", "in: two");
    for (const name of ["far", "near"]) t.world.write(`project/${name}.nb`, notebook);
    t.world.commit();
    const ids = await t.stored(["sed -i s/two/2/ far.nb", "sed -i s/one/1/ near.nb"], {});
    const [far, near] = await t.apply(ids);
    expect([t.read("far.nb"), far.warnings]).to.eql([spaced("in: one\nout: results", "in: 2"), undefined]);
    expect(readFileSync(/your version is (.*)\.$/.exec(near.warnings[0])[1], "utf8")).to.equal(notebook);
    await t.manager.undo({ ids });
    expect(["far.nb", "near.nb"].map(t.read)).to.eql([notebook, notebook]);
  });

  it("leaves out the second of two names that the disk takes for one", async () => {
    const ids = await t.stored(["touch Notes.md", "touch notes.md", "touch a"], {});
    git("config", "core.ignoreCase", "true");
    expect((await t.apply(ids)).map(({ outcome, conflicts }) => conflicts ?? outcome)).to.eql([
      "applied",
      ["notes.md"],
      "applied",
    ]);
  });

  it("recognises changes that git has brought, by a merge or a squash", async () => {
    const ids = await t.stored(["echo 0 >> log", "echo 1 >> log", "echo 20 > limit"]);
    await t.apply(ids.slice(0, 2), { branch: "work" });
    git("merge", "--quiet", "work");
    t.world.write("project/limit", "20\n");
    expect(outcomesOf(await t.apply(ids))).to.eql(["already", "already", "already"]);
    expect([t.read("log"), outcomesOf(await t.manager.undo({ ids }))]).to.eql([
      "# Log\n0\n1\n",
      ["skipped", "skipped", "skipped"],
    ]);
  });

  it("records no branch that git refuses", async () => {
    const [id] = await t.stored(["touch a"], {});
    expect((await rejection(t.apply([id], { branch: "main/types" }))).message).to.contain("Choose another name");
    t.world.write("project/.git/refs/heads/locked.lock", "");
    expect(outcomesOf(await t.apply([id], { branch: "locked" }))).to.eql(["refused"]);
    expect((await t.manager.inspect({})).find((run) => run.id === id).unapplied).to.equal(1);
  });

  it("keeps an undo for each checkout and each branch", async () => {
    git("clone", "--quiet", ".", "../another");
    git("branch", "before");
    const [id] = await t.stored(["echo 20 > limit"], {});
    await t.apply([id]);
    await t.apply([id], { into: t.world.path("another") });
    t.world.commit();
    git("switch", "--quiet", "before");
    expect((await rejection(t.manager.undo({ id, into: t.world.cwd }))).message).to.contain("applied on main");
    await t.manager.undo({ id });
    git("switch", "--quiet", "main");
    expect((await t.manager.undo({ id })).changes).not.to.have.property("applied");
    expect([t.world.read("another/limit"), t.read("limit")]).to.eql(["10\n", "10\n"]);
  });

  it("applies again what the user has reset, but not one run of a batch that they took out", async () => {
    await t.stored(["echo 20 > limit", "echo 1 >> log"], {});
    await t.cli("apply");
    git("checkout", "limit");
    expect((await t.cli("apply")).stdout).to.contain("taken out of your files");
    expect(t.read("limit")).to.equal("10\n");
    git("checkout", "log");
    await t.cli("apply");
    expect(["limit", "log"].map(t.read)).to.eql(["20\n", "# Log\n1\n"]);
  });

  it("reverses a killed apply before a discard, and keeps the user's edits on both sides of the kill", async () => {
    for (const name of ["a", "b"]) t.world.write(`project/${name}`, spaced("old", "old"));
    const [id] = await t.stored(["sed -i 1s/old/agent/ a b"], {});
    expect((await killedApply(t.world, id, 1)).signal).to.equal("SIGKILL");
    t.world.write("project/a", spaced("agent", "user"));
    t.world.write("project/b", spaced("old", "user"));
    await t.manager.discard({ id });
    expect(["a", "b"].map(t.read)).to.eql([spaced("old", "user"), spaced("old", "user")]);
  });

  it("does not finish a killed apply of which the user has taken back a file", async () => {
    for (const name of ["a", "b", "c"]) t.world.write(`project/${name}`, spaced("old", "old"));
    const [id] = await t.stored(["sed -i 1s/old/agent/ a b c"], {});
    await killedApply(t.world, id, 2);
    t.world.write("project/a", spaced("old", "old"));
    t.world.write("project/b", spaced("agent", "user"));
    expect(outcomesOf(await t.apply([id]))).to.eql(["applied"]);
    expect(["a", "b", "c"].map(t.read)).to.eql(["old", "user", "old"].map((last) => spaced("agent", last)));
  });

  it("settles a killed apply although a folder of the user's is now where it deleted a file", async () => {
    const [id, other] = await t.stored(["rm -r uses; touch uses", "touch other"], {});
    await killedApply(t.world, id, 1);
    t.world.write("project/uses/a/mine", "mine\n");
    expect(outcomesOf(await t.apply([other]))).to.eql(["applied"]);
    expect(t.read("uses/a/mine")).to.equal("mine\n");
    expect((await t.manager.inspect({ id })).warnings.join()).to.contain("reversed except in uses/a");
  });

  it("says which part of a run a reset has taken out, and how to get it back", async () => {
    const ids = await t.stored(["echo 1 >> log; touch new"], {});
    await t.apply(ids);
    git("reset", "--quiet", "--hard");
    expect((await t.apply(ids))[0].reason).to.match(/taken out of log\..*subagents undo/);
    await t.manager.undo({ ids });
    await t.apply(ids);
    expect(["log", "new"].map(t.read)).to.eql(["# Log\n1\n", ""]);
  });

  it("keeps through an undo what a filter hides and is newer than the apply", async () => {
    t.world.write("project/.gitattributes", "*.nb filter=strip\n");
    git("config", "filter.strip.clean", "sed /^out:/d");
    t.world.write("project/a.nb", spaced("in: one\nout: first", "in: two"));
    t.world.commit();
    const ids = await t.stored(["sed -i s/two/2/ a.nb"], {});
    await t.apply(ids);
    t.world.write("project/a.nb", spaced("in: one\nout: second", "in: 2"));
    await t.manager.undo({ ids });
    expect(t.read("a.nb")).to.equal(spaced("in: one\nout: second", "in: two"));
  });

  it("keeps private a file that is moved, and a folder that an earlier apply made", async () => {
    await t.apply(await t.stored(["mkdir keys; echo secret > keys/a"], {}));
    chmodSync(t.world.path("project/keys"), 0o700);
    chmodSync(t.world.path("project/keys/a"), 0o600);
    const ids = await t.stored(["mv keys/a moved"], {});
    await t.apply(ids);
    expect(modeOf("moved")).to.equal(0o600);
    await t.manager.undo({ ids });
    expect(["keys", "keys/a"].map(modeOf)).to.eql([0o700, 0o600]);
  });
});
