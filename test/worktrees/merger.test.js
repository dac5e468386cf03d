import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { IDENTITY } from "../../lib/git/command.ts";
import { Git } from "../../lib/git/git.ts";
import { keepBothAdditions, removeSameLines } from "../../lib/git/merge/hunk-rules.ts";
import { Merger } from "../../lib/git/merge/merger.ts";

describe("the merger", () => {
  let root;
  let git;
  const env = { ...process.env, ...IDENTITY };
  const sh = (script) => execFileSync("sh", ["-ec", script], { cwd: root, env, encoding: "utf8" }).trim();
  const commit = (script, parent) =>
    sh(`${parent ? `git checkout -q ${parent}` : ""}\n${script}\ngit add -A; git commit -qm a; git rev-parse HEAD`);
  const change = async (base, theirs) => ({
    base,
    theirs,
    differences: await git.differences(base, theirs),
  });
  const mergerOn = (commit, client = git) => new Merger(client, sh(`git rev-parse ${commit}^{tree}`));

  beforeEach(() => {
    root = mkdtempSync(join(tmpdir(), "subagents-"));
    git = new Git(root);
    sh("git init -q");
  });
  afterEach(() => rmSync(root, { recursive: true }));

  for (const [name, rename, path] of [
    ["an edited file", "", "a"],
    ["a renamed file", "mv a b", "b"],
  ])
    it(`runs no driver for ${name}, and keeps both edits`, async () => {
      sh(`git config merge.mine.driver 'touch ${root}/ran'; echo '* merge=mine' > .git/info/attributes`);
      const base = commit("seq 20 > a");
      const theirs = await change(base, commit("sed -i 1s/1/theirs/ a; chmod +x a"));
      const clash = await change(base, commit("sed -i 20s/20/clash/ a", base));
      const merger = mergerOn(commit(`sed -i 20s/20/ours/ a; ${rename}`, base));
      const { to, differences } = await merger.add(theirs, {});
      expect(sh(`git show ${to}:${path}`)).to.match(/^theirs\n2\n.*\nours$/s);
      expect(differences.map((it) => [it.path, it.after.mode])).to.eql([[path, "100755"]]);
      const { tree, conflicts } = await merger.preview(clash);
      expect(conflicts).to.eql([path]);
      expect(sh(`git show ${tree}:${path}`)).to.match(/<{7} ours\nours\n.*={7}\nclash\n>{7}/s);
      expect(sh("git status --porcelain")).to.equal("");
    });

  it("joins under merge=union without a resolver, once, and takes a line out again", async () => {
    const base = commit("echo '# Log' > log; echo 'log merge=union' > .gitattributes");
    const first = await change(base, commit("echo 0 >> log"));
    const second = await change(base, commit("echo 1 >> log", base));
    const merger = mergerOn(base);
    await merger.add(first, {});
    expect((await merger.add(second, {})).mergedByRule).to.eql(["log"]);
    expect(await merger.add(second, {})).to.deep.include({ differences: [], mergedByRule: [] });
    const { to } = await merger.add(await change(first.theirs, base), { hunkRule: removeSameLines });
    expect(sh(`git show ${to}:log`)).to.equal("# Log\n1");
  });

  it("joins nothing in a binary file, one marked -merge, or one that both sides created", async () => {
    const base = commit("printf '\\0\\n' > binary; echo a > marked; echo 'marked -merge' > .gitattributes");
    const append = (line) => commit(`for file in binary marked new; do echo ${line} >> $file; done`, base);
    const step = await mergerOn(append("x")).add(await change(base, append("y")), { hunkRule: keepBothAdditions });
    expect(step.conflicts).to.eql(["binary", "marked", "new"]);
  });

  it("needs five git commands for each run that adds to a changelog", async () => {
    const base = commit("echo '# Log' > log");
    const changes = [];
    for (const n of [0, 1, 2]) changes.push(await change(base, commit(`echo ${n} >> log; touch ${n}`, base)));
    const trace = join(root, ".git/trace");
    const merger = mergerOn(base, git.with({ GIT_TRACE: trace }));
    for (const it of changes.slice(0, 2)) await merger.add(it, { hunkRule: keepBothAdditions });
    rmSync(trace);
    const { from, to, differences } = await merger.add(changes[2], { hunkRule: keepBothAdditions });
    expect(readFileSync(trace, "utf8").match(/built-in: git \S+/g)).to.have.length.at.most(5);
    expect(differences).to.eql(await git.differences(from, to));
    expect(sh(`git show ${to}:log`)).to.equal("# Log\n0\n1\n2");
  });
});
