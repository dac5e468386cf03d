import { cpSync, existsSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { execa } from "execa";
import { inWorld } from "./support/hooks.js";
import { bash, echoTool } from "./support/steps.ts";
import { PACKAGE, PI_CLI, POOL_SETTINGS } from "./support/world.ts";

const npm = (cwd, ...args) => execa("npm", [...args, "--prefer-offline", "--no-audit", "--no-fund"], { cwd });

/** What a clone of the checkout would hold, were everything committed. */
async function copySource(to) {
  const { stdout } = await execa("git", ["ls-files", "--cached", "--others", "--exclude-standard"], {
    cwd: PACKAGE,
    lines: true,
  });
  for (const file of stdout) if (existsSync(join(PACKAGE, file))) cpSync(join(PACKAGE, file), join(to, file));
  return to;
}

async function expectToWork(world, options) {
  const pi = await world.startPi(options);
  for (const worker of ["thread", "process"]) {
    world.write(POOL_SETTINGS, { worker });
    const run = await pi.foreground(world.model.script(bash("cat README.md"), echoTool), { role: "developer" });
    expect(run).to.eql({ id: run.id, state: "completed", value: "A sample project.\n" });
  }
}

async function expectTypes(world, cwd, ...flags) {
  world.write(
    join(cwd, "use.mts"),
    `import { createSubagentManager } from "pi-subagent-pool";
    const state: "running" | "completed" | "failed" | "stopped" = (await createSubagentManager().run({ prompt: "x" })).state;
    // @ts-expect-error
    await createSubagentManager().run({ prompt: state, mode: "sideways" });`,
  );
  const tsc = join(PACKAGE, "node_modules/.bin/tsc");
  await execa(tsc, ["--noEmit", "--strict", "--module", "nodenext", ...flags, "use.mts"], { cwd });
}

describe("installing, with no Pi beside it and a space in the path", function () {
  this.timeout(300_000);

  it(
    "works from a tarball, and has types from that and from a clone's path",
    inWorld(async (world) => {
      const source = await copySource(world.path("source"));
      symlinkSync(join(PACKAGE, "node_modules"), join(source, "node_modules"));
      const program = dirname(world.write("my program/package.json", {}));
      await npm(program, "install", source);
      // A clone has Pi's own declarations beside ours, and those need this flag.
      await expectTypes(world, program, "--skipLibCheck");

      const home = world.path("my packages");
      mkdirSync(home);
      // The installation above has run `prepare`, which is all that packing would run.
      await npm(source, "pack", "--ignore-scripts", "--pack-destination", home);
      await npm(home, "install", "--prefix", home, "--legacy-peer-deps", join(home, readdirSync(home)[0]));
      expect(existsSync(join(home, "node_modules/@earendil-works"))).to.equal(false);
      await expectToWork(world, { extension: join(home, "node_modules/pi-subagent-pool") });
      await expectTypes(world, home);
    }),
  );

  it(
    "works from a git clone without development tools, through pi install",
    inWorld(async (world) => {
      const clone = await copySource(world.path("my clone"));
      await npm(clone, "install", "--omit=dev", "--legacy-peer-deps");
      expect(existsSync(join(clone, "node_modules/@earendil-works/pi-coding-agent"))).to.equal(false);
      await execa(process.execPath, [PI_CLI, "install", clone], { env: world.env });
      await expectToWork(world, { extension: null });

      world.write(join(clone, "dist/thread.js"), 'throw new Error("this file is damaged");');
      world.write(POOL_SETTINGS, { worker: "thread" });
      const { error } = await (await world.startPi({ extension: null })).foreground({ prompt: "x" });
      expect(error.code).to.equal("WORKER_CRASHED");
      expect(error.message).to.contain("this file is damaged");
    }),
  );
});
