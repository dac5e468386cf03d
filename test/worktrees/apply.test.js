import { chmodSync, existsSync, readdirSync, readFileSync, readlinkSync, statSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import { cli, killedApply } from "../support/cli.ts";
import { rejection } from "../support/hooks.js";
import { withRepository } from "../support/repository.js";
import { storeRun } from "../support/stored-runs.ts";

const numbered = (word) => Array.from({ length: 12 }, (_, n) => `${word} ${n}\n`).join("");

describe("applying changes", () => {
  let world;
  let manager;
  let context;
  const { inWorktree } = withRepository((shared) => {
    ({ world, manager, context } = shared);
  });
  const stored = (command) => storeRun({ manager, context }, command);

  it("edits the function that the agent edited, not its twin", async () => {
    const body = (name, result = 1) => `${name}() {\n a\n b\n c\n return ${result}\n d\n e\n f\n}\n`;
    world.write("project/twins", body("first") + body("second"));
    const { id } = await stored("sed -i '14s/1/2/' twins");
    world.write("project/twins", body("added") + body("first") + body("second"));
    await manager.apply({ id });
    expect(world.read("project/twins")).to.equal(body("added") + body("first") + body("second", 2));
  });

  it("follows either side's rename, and keeps permissions and the index", async () => {
    for (const name of ["theirs", "ours", "secret", "becomes-folder", "becomes-file/x"])
      world.write(`project/${name}`, numbered(name));
    chmodSync(world.path("project/secret"), 0o600);
    world.commit();
    const { id } = await inWorktree(
      "mv theirs renamed; echo agent | tee -a ours >> secret; chmod +x secret; rm -r becomes-*; mkdir becomes-folder; ln -s ../secret becomes-folder/link; echo file > becomes-file",
    );
    world.git("mv", "ours", "moved");
    world.write("project/theirs", `user\n${numbered("theirs")}`);
    const index = readFileSync(world.path("project/.git/index"));
    await manager.apply({ id });
    expect(["renamed", "moved", "becomes-file"].map((name) => world.read("project", name))).to.eql([
      `user\n${numbered("theirs")}`,
      `${numbered("ours")}agent\n`,
      "file\n",
    ]);
    expect(readlinkSync(world.path("project/becomes-folder/link"))).to.equal("../secret");
    expect(statSync(world.path("project/secret")).mode & 0o777).to.equal(0o700);
    expect(readFileSync(world.path("project/.git/index"))).to.eql(index);
    expect(readdirSync(world.cwd)).not.to.include.members(["theirs"]).and.not.include("ours");
  });

  for (const [what, path, command] of [
    ["an ignored file", "local", "echo agent > local; git add -f local"],
    ["an ignored file where a folder must go", "local", "mkdir local; echo agent > local/x; git add -f local"],
    ["an ignored folder", "local/mine", "echo agent > local; git add -f local"],
  ]) {
    it(`never overwrites ${what}`, async () => {
      world.write("project/.gitignore", "local\n");
      const { id } = await stored(`${command}; touch also`);
      world.write(`project/${path}`, "mine");
      expect((await rejection(manager.apply({ id }))).message).to.match(/local.*Nothing was changed/);
      expect([world.read("project", path), existsSync(world.path("project/also"))]).to.eql(["mine", false]);
    });
  }

  it("is finished by the same command after a kill, beside what the user has done since", async () => {
    for (const name of ["a", "b", "old"]) world.write(`project/${name}`, numbered(name));
    const { id } = await stored("echo agent | tee -a a >> b; mv old new");
    world.write("project/old", `user\n${numbered("old")}`);
    expect((await killedApply(world, id, 3)).signal).to.equal("SIGKILL");
    expect(["old", "new"].map((name) => existsSync(world.path("project", name)))).to.eql([true, true]);
    world.write("project/a", `later\n${world.read("project/a")}`);
    await cli(world, ["apply", id]);
    expect((await manager.inspect({ id })).changes.applied).to.equal(true);
    expect(readdirSync(world.cwd).sort()).to.eql([".git", "README.md", "a", "b", "new"]);
    expect([world.read("project/a"), world.read("project/new")]).to.eql([
      `later\n${numbered("a")}agent\n`,
      `user\n${numbered("old")}`,
    ]);
  });

  it("lets one of several racing processes win, and says which", async () => {
    const runs = await Promise.all([0, 1, 2].map((n) => stored(`echo ${n} > README.md; touch own-${n}`)));
    const codes = (await Promise.all(runs.map(({ id }) => cli(world, ["apply", id])))).map(({ exitCode }) => exitCode);
    const winner = codes.indexOf(0);
    expect(codes.toSorted()).to.eql([0, 1, 1]);
    expect(world.read("project/README.md")).to.equal(`${winner}\n`);
    expect(readdirSync(world.cwd).sort()).to.eql([".git", "README.md", `own-${winner}`]);
    for (const [at, { id }] of runs.entries())
      expect(!!(await manager.inspect({ id })).changes.applied).to.equal(at === winner);
  });

  it("adds, edits and deletes files whose names are not UTF-8", async () => {
    const named = (name) => Buffer.concat([Buffer.from(world.path("project/é-")), Buffer.from(name, "latin1")]);
    for (const name of ["\xe9dit", "g\xf6ne"]) writeFileSync(named(name), "old\n");
    world.commit();
    const { id, changes } = await inWorktree(
      String.raw`echo new >> é-$'\xe9'dit; rm é-g*; mkdir é-$'\xff'; echo made > é-$'\xff'/$'\xfe'`,
    );
    expect(changes.files).to.have.length(3);
    await manager.apply({ id });
    const read = (name) => existsSync(named(name)) && readFileSync(named(name), "utf8");
    expect(["\xe9dit", "g\xf6ne", "\xff/\xfe"].map(read)).to.eql(["old\nnew\n", false, "made\n"]);
  });

  it("needs no blob that a partial clone lacks, and no branch, even after git gc", async () => {
    for (const path of ["in/a", "out/b"]) world.write(`project/${path}`, `${path}\n`);
    world.commit();
    world.git("config", "uploadpack.allowFilter", "true");
    const cwd = world.path("partial");
    const git = (...args) => world.git("-C", cwd, ...args);
    world.git("clone", "--quiet", "--filter=blob:none", "--sparse", `file://${world.cwd}`, cwd);
    git("sparse-checkout", "set", "in");
    git("remote", "set-url", "origin", world.path("nowhere"));
    const { id, changes } = await inWorktree("echo new > in/a", { cwd });
    git("branch", "--delete", "--force", changes.branch);
    git("gc", "--quiet", "--prune=now");
    await manager.apply({ id });
    expect(world.read("partial/in/a")).to.equal("new\n");
  });
});
