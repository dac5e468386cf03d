// Each project is installed by its real package manager, with no registry, and run with no settings.

import { mkdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { findProgram, withBubblewrap } from "../support/programs.ts";
import { crate, pipInstall, putOnPath, pythonPackage, sh, workspace } from "../support/projects.js";
import { call } from "../support/steps.ts";
import { PACKAGE } from "../support/world.ts";

const JAVASCRIPT = ["packages/till/index.js", "module.exports = 1 + 2;\n", "module.exports = 4;\n"];
const PYTHON = ["src/till/__init__.py", "TOTAL = 1 + 2\n", "TOTAL = (\n"];
const RUST = ["src/total.rs", "pub const TOTAL: u8 = 1 + 2;\n", "pub const TOTAL: u8 = 4;\n"];

/** How to make each project, the command that tests it, and a file with a good and a bad content. */
const PROJECTS = {
  "an npm workspace": [
    (world) => {
      workspace(world, "*");
      sh(world, "npm install --offline --no-audit");
    },
    "npm test",
    JAVASCRIPT,
  ],
  "a pnpm workspace": [
    async (world) => {
      putOnPath(world, dirname(await findProgram("pnpm")));
      workspace(world, "workspace:*");
      world.write("project/pnpm-workspace.yaml", "packages: [packages/*]\n");
      sh(world, "pnpm install --offline");
    },
    "pnpm test",
    JAVASCRIPT,
  ],
  "a package that pnpm installs as hard links": [
    async (world) => {
      putOnPath(world, dirname(await findProgram("pnpm")));
      workspace(world, "file:packages/till");
      // Newer versions of pnpm make a symbolic link to a member of a workspace.
      const { workspaces: _, ...manifest } = JSON.parse(world.read("project/package.json"));
      world.write("project/package.json", manifest);
      sh(world, "pnpm install --offline");
    },
    "pnpm test",
    JAVASCRIPT,
  ],
  "a Yarn 4 workspace with Yarn's defaults": [
    (world) => {
      const yarn = `${PACKAGE}/node_modules/@yarnpkg/cli-dist/bin/yarn.js`;
      world.write("bin/yarn", `#!/bin/sh\nNODE_COMPILE_CACHE=${world.path("compiled")} exec node ${yarn} "$@"\n`);
      putOnPath(world, world.path("bin"));
      Object.assign(world.env, { YARN_ENABLE_TELEMETRY: "0", YARN_ENABLE_NETWORK: "0" });
      workspace(world, "workspace:*");
      world.write("project/check.js", 'require("assert").equal(require("double")(require("till")), 6);\n');
      world.write("project/.gitignore", ".yarn/\n.pnp.*\n");
      sh(world, "chmod +x ../bin/yarn; touch yarn.lock; yarn install --no-immutable");
    },
    "yarn node check.js",
    JAVASCRIPT,
  ],
  "pip's editable install": [(world) => pipInstall(world, join(world.cwd, ".venv")), "check-till", PYTHON],
  "a virtual environment outside the checkout": [(world) => pipInstall(world, world.path("env")), "check-till", PYTHON],
  "a uv project": [
    async (world) => {
      await pythonPackage(world);
      putOnPath(world, dirname(await findProgram("uv")));
      sh(world, "uv sync --offline");
    },
    "uv run --offline check-till",
    PYTHON,
  ],
  "a Rust crate": [crate, "cargo test --offline", RUST],
  "a Rust crate with a shared target directory": [
    (world) => {
      mkdirSync(world.path("target"));
      world.env.CARGO_TARGET_DIR = world.path("target");
      return crate(world);
    },
    "cargo test --offline",
    RUST,
  ],
};

describe("a verify command tests the worktree's code, in a sandbox too", () => {
  for (const [name, [make, verify, [path, good, bad]]] of Object.entries(PROJECTS)) {
    it(
      `in ${name}`,
      inWorld(async (world, model) => {
        await make(world);
        sh(world, verify);
        world.commit();
        await withBubblewrap(world);
        const flags = ["--worktree", "till", "--verify", verify, "--verify-rounds", "0", "--concurrency", "1"];
        for (const [contents, more] of [
          [[good, bad, good], []],
          [[bad, good], ["--sandbox"]],
        ]) {
          // One after the other, so that each task gets the worktree and the build output of the one before.
          const tasks = contents.map((content) => ({
            prompt: model.script(call("write", { path, content }), "done").prompt,
          }));
          const { stdout, stderr } = await cli(world, ["batch", "-", ...flags, ...more], { input: jsonLines(tasks) });
          expect(
            resultsIn(stdout).map(({ state, error, changes }) => [error?.code ?? state, changes.files]),
            stdout + stderr,
          ).to.eql(contents.map((content) => [content === good ? "completed" : "VERIFY_FAILED", [path]]));
        }
        sh(world, verify);
        expect(world.git("status", "--porcelain")).to.equal("");
      }),
    );
  }
});
