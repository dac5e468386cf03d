import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { addSecrets } from "../../../lib/shared/text/secrets.ts";
import { bash } from "../../support/steps.ts";
import { outcomesOf, withTasks } from "./setting.js";

describe("secrets in a run's work", () => {
  const t = withTasks();
  const COMMIT = "git add -A; git -c user.name=a -c user.email=a@b.invalid commit -qm";
  const history = (refs = "--branches") => t.world.git("log", refs, "-p", "--text");

  /** A key that commands can print with `cat ~/key`, so that no prompt has it. */
  function newKey() {
    const key = `sk-${randomUUID()}`;
    t.world.write("key", key);
    return key;
  }

  it("masks a stored key in the run's folder, and holds its change back until a continuation removes it", async () => {
    const key = newKey();
    t.world.write("agent/mcp-auth.json", { server: { accessToken: key } });
    const { prompt } = t.world.model.script(
      bash("cat ~/key | tee debug.txt; echo work > a; (printf '\\0'; cat ~/key) > binary"),
      `It is ${key}.`,
    );
    const [run] = await Array.fromAsync(
      t.manager.batch([{ prompt, worktree: "work" }], { name: "key", verify: "cat ~/key" }, t.context),
    );
    expect(run.value).to.equal(`It is ${"*".repeat(key.length)}.`);
    expect(run.changes.credentialIn).to.have.members(["binary", "debug.txt"]);
    await t.manager.discard({ id: run.id });
    await t.manager.undo({ id: run.id });
    const folder = dirname(run.changes.patch);
    for (const name of readdirSync(folder).filter((name) => name.includes(".") && name !== "request.json"))
      expect(readFileSync(join(folder, name), "utf8"), name).to.not.contain(key);
    expect(await t.manager.diff({ id: run.id }))
      .to.contain("+work")
      .and.not.contain("GIT binary patch");
    const [refusal] = await t.apply([run.id]);
    expect(refusal.reason).to.match(/credential, in binary, debug\.txt.*subagents continue/);
    expect(history()).to.not.contain(key);

    const fix = t.world.model.script(bash("rm debug.txt binary"), "Done.");
    await t.manager.continue({ id: run.id, message: fix.prompt, mode: "foreground" }, t.context);
    expect(history()).to.contain("+work").and.not.contain(key);
    expect(outcomesOf(await t.apply([run.id], { verify: false }))).to.eql(["applied"]);
    expect(t.read("a")).to.equal("work\n");
  });

  it("drops a commit message with a key, and allows an edit beside a key that the user committed", async () => {
    const key = newKey();
    addSecrets([key]);
    t.world.write("project/settings", `${key}\n`);
    t.world.commit();
    const [id] = await t.batch([`echo more >> settings; ${COMMIT} "$(cat ~/key)"`], {});
    const { changes, warnings } = await t.manager.inspect({ id });
    expect(warnings.join()).to.contain("squashed");
    expect(t.world.git("log", changes.branch, "--format=%B")).to.not.contain(key);
    expect(await t.manager.diff({ id }))
      .to.contain("+more")
      .and.not.contain(key);
    expect(outcomesOf(await t.apply([id]))).to.eql(["applied"]);
  });

  it("keeps copied ignored files out of every commit of the branch, even if edited or deleted later", async () => {
    t.world.write("project/.gitignore", "*.local\n");
    t.world.commit();
    for (const name of ["kept", "edited", "deleted"]) t.world.write(`project/${name}.local`, "private\n");
    const ids = await t.batch(
      [`echo > .gitignore; ${COMMIT} First; rm deleted.local; echo x >> edited.local; ${COMMIT} Second`],
      {},
    );
    expect(history()).to.contain("First").and.contain("Second").and.not.contain("private");
    t.world.git("config", "user.name", "A");
    t.world.git("config", "user.email", "a@b.invalid");
    expect((await t.apply(ids, { branch: "shared" }))[0].reason).to.contain("your ignored edited.local");
  });

  it("leaves an ignored file that a command edited out of the patch, and keeps the edit", async () => {
    t.world.write("project/.gitignore", "*.local\n");
    t.world.commit();
    for (const name of ["kept", "edited"]) t.world.write(`project/${name}.local`, "private\n");
    const [id] = await t.batch(["echo > .gitignore; echo x >> edited.local; echo work > z"], {});
    const patch = await t.manager.diff({ id });
    expect(patch).to.contain("+work").and.not.contain("private");
    const [, ref] = /git show (\S+):PATH/.exec(patch);
    expect(t.world.git("show", `${ref}:edited.local`)).to.contain("private\nx");
  });

  it("merges, tests and repairs without a withheld file, and applies the other runs", async () => {
    t.world.write("project/.gitignore", ".env\n");
    t.world.commit();
    const ids = await t.batch([["echo PORT=1 > .env; git add -f .env", "cat .env"], "echo work > a"], {});
    t.world.write("project/.env", "private\n");
    const resolved = await t.apply(ids, { repair: true, verify: "test ! -e .env" });
    expect(outcomesOf(resolved)).to.eql(["refused", "applied"]);
    expect(resolved[0].reason).to.contain("your ignored .env").and.contain("Move yours aside");
    expect(history("--all")).to.not.contain("private");
    expect(t.read(".env")).to.equal("private\n");
  });
});
