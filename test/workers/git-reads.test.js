import { chmodSync, existsSync, readFileSync, utimesSync } from "node:fs";
import { expect } from "chai";
import { withBubblewrap } from "../support/programs.ts";
import { sharedSession } from "../support/session.js";
import { call, echoTool } from "../support/steps.ts";
import { ROLES } from "../support/world.ts";

const GATE = `export default (pi) => pi.on("tool_call", ({ toolName, input }) =>
  toolName === "read" && input.path.endsWith("gated.txt") ? { block: true, reason: "no" } : undefined);`;

describe("a role that reads git", () => {
  const t = sharedSession(async (world) => {
    await withBubblewrap(world);
    world.write(`${ROLES}/boxed.md`, "---\nreadsGit: true\nsandbox: true\n---\nReview.");
    world.write(`${ROLES}/denied.md`, "---\nreadsGit: true\nsandbox: { denyRead: [ruled.txt] }\n---\nReview.");
    world.write("agent/extensions/gate.js", GATE);
    world.write(`${ROLES}/limited.md`, "---\nreadsGit: true\ndisallowedTools: Read(ruled.txt)\n---\nReview.");
    const names = ["open", "gated", "ruled", "touched"];
    for (const name of names) world.write(`project/${name}.txt`, `old-${name}\n`);
    world.commit();
    for (const name of names.slice(0, -1)) world.write(`project/${name}.txt`, `new-${name}\n`);
    world.write("project/untracked.txt", "new\n");
  });
  const read = async (path, role = "reviewer") =>
    (await t.pi.foreground(t.model.script(call("read", { path }), echoTool), { role })).value;

  it("sees the uncommitted changes, a commit and the log", async () => {
    expect(await read("git:HEAD.diff")).to.match(/does not track.*\nuntracked\.txt[\s\S]*-old-open\n\+new-open/);
    expect(await read("git:HEAD~..HEAD.diff:open.txt"))
      .to.contain("+old-open")
      .and.not.contain("ruled");
    expect(await read("git:HEAD.log", "advisor")).to.match(/Sample: Sample\s+\w+ [\d-]+ Sample: Sample/);
  });

  it("sees no file that its rules or the parent's checks forbid, by any name", async () => {
    expect(await read("git:HEAD.diff", "limited"))
      .to.contain("may not read them:\ngated.txt\nruled.txt\n")
      .and.contain("+new-open")
      .and.not.match(/(old|new)-(gated|ruled)/);
    const blobs = ["open", "gated"].map((name) => t.world.git("rev-parse", `HEAD:${name}.txt`));
    expect(await read(`git:${blobs.join("..")}.diff`)).to.match(/not a commit|expected commit type/);
  });

  it("works in the sandbox, and sees no history that holds a denied file", async () => {
    expect(await read("git:HEAD.diff", "boxed")).to.contain("+new-open");
    expect(await read("git:HEAD~..HEAD.diff", "denied"))
      .to.contain("The sandbox hides")
      .and.not.contain("old-ruled");
  });

  it("writes nothing, and runs no program that git is set up to run", async () => {
    const { world } = t;
    const program = world.write("program", `#!/bin/sh\ntouch "${world.path("ran")}"\n`);
    chmodSync(program, 0o755);
    world.write("project/.git/info/attributes", "* diff=x filter=a=b\n");
    for (const key of ["diff.external", "diff.x.textconv", "filter.a=b.clean", "core.fsmonitor", "core.pager"])
      world.git("config", key, program);
    world.git("config", "filter.a=b.required", "true");
    utimesSync(world.path("project/touched.txt"), 1, 1);
    const index = readFileSync(world.path("project/.git/index"));

    expect(await read("git:HEAD.diff"))
      .to.contain("+new-open")
      .and.not.contain("touched");
    expect(await read("git:--output=../ran.diff")).to.contain("is not a commit");
    expect(existsSync(world.path("ran"))).to.equal(false);
    expect(readFileSync(world.path("project/.git/index"))).to.eql(index);
  });

  it("is the only kind that does", async () => {
    expect(await read("git:HEAD.diff", "scout")).to.contain("ENOENT");
  });
});
