import { once } from "node:events";
import { existsSync, symlinkSync, truncateSync } from "node:fs";
import { createServer } from "node:net";
import { expect } from "chai";
import { withRepository } from "../support/repository.js";
import { POOL_SETTINGS } from "../support/world.ts";

const LIST = "find . -name .git -prune -o ! -type d ! -name README.md ! -name .gitignore -print | cut -c3- | sort";

describe("a worktree's ignored files", () => {
  let world;
  const { inWorktree } = withRepository((shared) => {
    world = shared.world;
  });
  const ignoring = (...paths) => {
    world.write("project/.gitignore", "*\n!.gitignore\n");
    world.commit();
    for (const path of paths) world.write(`project/${path}`, "the user's\n");
  };
  const listed = async () => (await inWorktree(`${LIST}; echo end`)).value.trim().split("\n").slice(0, -1);
  const setUp = (worktreeSetup) => world.write(POOL_SETTINGS, { worktreeSetup });

  it("are copies, without secrets, sockets and other worktrees", async () => {
    const copied = [".env.example", ".mcp.json", ".pi/policy.json", "dist/app.js", "node_modules/tls/roots.pem"];
    ignoring(...copied, ".env", ".env.local", "dist/.env", "config/server.key", ".aws/config", "app/secrets.yaml");
    world.git("worktree", "add", "--quiet", "--detach", ".claude/worktrees/other");
    world.write("project/.claude/worktrees/other/work.txt", "another agent's\n");
    const server = createServer().listen(world.path("project/dist/dev.sock"));
    await once(server, "listening");
    const files = await listed().finally(() => server.close());
    expect(files).to.have.members(copied);
    const { changes } = await inWorktree("echo more >> dist/app.js; chmod 0 node_modules/tls/roots.pem");
    expect([changes, world.read("project/dist/app.js")]).to.eql([undefined, "the user's\n"]);
  });

  for (const [form, text] of Object.entries({
    plain: ".env\nconfig/\n!config/live.key\n",
    "with a BOM, CRLF and comments": "\uFEFF.env\r\n\r\n# keys\r\nconfig/\r\n",
  })) {
    it(`include the secrets that .worktreeinclude names: ${form}`, async () => {
      ignoring(".env", ".env.production", "config/test.key");
      world.write("project/.worktreeinclude", text);
      expect(await listed()).to.have.members([".env", ".worktreeinclude", "config/test.key"]);
    });
  }

  it("leave out what a line of .worktreeinclude names after a !", async () => {
    ignoring("config/test.key", "config/live.key", "data/big", "a.log", "kept.log");
    world.write("project/.worktreeinclude", "config/\n!config/live.key\n!data/\n!*.log\nkept.log\n");
    expect(await listed()).to.have.members([".worktreeinclude", "config/test.key", "kept.log"]);
  });

  it("are only those that copy names when copyIgnored is off", async () => {
    ignoring("node_modules/a/index.js", "web/node_modules/b/index.js", "dist/app.js", "dist/deep/app.js", ".pi/a");
    setUp({ copyIgnored: false, copy: ["**/node_modules", "dist/**/*.json"] });
    const packages = ["node_modules/a/index.js", "web/node_modules/b/index.js"];
    world.write("project/dist/first.json", "{}");
    expect(await listed()).to.have.members([...packages, "dist/first.json"]);
    world.write("project/dist/deep/later.json", "{}");
    expect(await listed()).to.have.members([...packages, "dist/first.json", "dist/deep/later.json"]);
  });

  it("are only the agent's configuration when a command makes the rest, which is told of the checkout", async () => {
    ignoring("node_modules/a/index.js", "dist/app.js", ".pi/policy.json");
    setUp({ command: 'cp "$PI_SUBAGENT_CHECKOUT/dist/app.js" made.js' });
    expect(await listed()).to.have.members([".pi/policy.json", "made.js"]);
  });

  it("leave out a directory above the size limit, and name it", async () => {
    ignoring("data/small.bin", "data/large.bin", "dist/app.js");
    truncateSync(world.path("project/data/large.bin"), 3 * 2 ** 30);
    const { value, warnings } = await inWorktree(LIST);
    expect(value.trim()).to.equal("dist/app.js");
    expect(warnings.join()).to.match(/^data was not copied.*2 GiB.*worktreeSetup\.copy/);
  });

  it("have no link that leads to the user's files", async () => {
    ignoring("node_modules/a/index.js");
    symlinkSync(world.path("project/README.md"), world.path("project/node_modules/absolute"));
    world.write("elsewhere/b/index.js", "the user's\n");
    world.write("project/web/index.html", "");
    symlinkSync(world.path("elsewhere"), world.path("project/web/node_modules"));
    const { changes } = await inWorktree("echo more >> node_modules/absolute; rm -r web/node_modules/b");
    expect([changes.files, world.read("project/README.md")]).to.eql([["README.md"], "A sample project.\n"]);
    expect(existsSync(world.path("elsewhere/b/index.js"))).to.equal(true);
  });

  it("keep a dependency link that a set-up command makes from leading to the user's code", async () => {
    world.write("project/.gitignore", "node_modules/\n");
    world.write("project/packages/till/index.js", "module.exports = 3;\n");
    world.commit();
    world.write("project/node_modules/.keep", "");
    symlinkSync("../packages/till", world.path("project/node_modules/till"));
    world.write(POOL_SETTINGS, {
      worktreeSetup: { command: 'ln -s "$PI_SUBAGENT_CHECKOUT/node_modules" .' },
      verify: `node -e 'process.exit(require("till") - 3)'`,
      verifyRounds: 0,
    });
    expect((await inWorktree("true")).state).to.equal("completed");
    const { error, changes } = await inWorktree("echo 'module.exports = 4;' > packages/till/index.js");
    expect([error.code, changes.files]).to.eql(["VERIFY_FAILED", ["packages/till/index.js"]]);
  });
});
