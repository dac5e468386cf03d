// Each project is installed by its real package manager, with no registry, and run with no settings.
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { userInfo } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { findProgram, withBubblewrap } from "../support/programs.ts";
import { call } from "../support/steps.ts";

const sh = ({ cwd, env }, command) => execFileSync("sh", ["-ec", command], { cwd, env, stdio: "pipe" });
const putOnPath = ({ env }, ...folders) => {
  env.PATH = [...folders, env.PATH].join(delimiter);
};

function workspace(world, version) {
  world.write("double/package/package.json", { name: "double", version: "1.0.0" });
  world.write("double/package/index.js", "module.exports = (n) => 2 * n;\n");
  sh(world, "tar -czf double.tgz -C ../double package");
  world.write("project/package.json", {
    private: true,
    workspaces: ["packages/*"],
    dependencies: { double: "file:double.tgz", till: version },
    scripts: { test: "check-till" },
  });
  world.write("project/packages/till/package.json", {
    name: "till",
    version: "1.0.0",
    bin: { "check-till": "check.js" },
  });
  world.write("project/packages/till/index.js", "module.exports = 3;\n");
  world.write(
    "project/packages/till/check.js",
    '#!/usr/bin/env node\nrequire("assert").equal(require("double")(require("till")), 6);\n',
  );
  world.write("project/.gitignore", "node_modules/\n");
}

/** A build backend that needs nothing from a registry. Its editable wheel points at `src`, as the usual ones do. */
const BACKEND = `
import os, zipfile

def build_editable(directory, config_settings=None, metadata_directory=None):
    files = {
        "till.pth": os.path.abspath("src"),
        "till-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: till\\nVersion: 1\\n",
        "till-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "till-1.dist-info/entry_points.txt": "[console_scripts]\\ncheck-till = till.check:main\\n",
    }
    record = "till-1.dist-info/RECORD"
    files[record] = "".join(name + ",,\\n" for name in [*files, record])
    with zipfile.ZipFile(os.path.join(directory, "till-1-py3-none-any.whl"), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "till-1-py3-none-any.whl"
`;

async function pythonPackage(world) {
  putOnPath(world, dirname(await findProgram("python3", "python")));
  world.write(
    "project/pyproject.toml",
    '[project]\nname = "till"\nversion = "1"\n[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
  );
  world.write("project/backend.py", BACKEND);
  world.write("project/src/till/__init__.py", "TOTAL = 3\n");
  world.write("project/src/till/check.py", "import till\n\ndef main():\n    assert till.TOTAL == 3\n");
  world.write("project/.gitignore", ".venv/\n__pycache__/\n");
}

async function pipInstall(world, venv) {
  await pythonPackage(world);
  sh(world, `python3 -m venv ${venv} && ${venv}/bin/pip install --no-index --editable .`);
  world.env.VIRTUAL_ENV = venv;
  putOnPath(world, join(venv, "bin"));
}

async function crate(world) {
  putOnPath(world, dirname(await findProgram("cargo", "rust")));
  // The world has a home of its own, and rustup looks for its toolchains in the real one.
  world.env.RUSTUP_HOME = process.env.RUSTUP_HOME ?? join(userInfo().homedir, ".rustup");
  world.write(
    "project/Cargo.toml",
    '[package]\nname = "till"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
  );
  world.write("project/src/lib.rs", "mod total;\n#[test]\nfn total() { assert_eq!(total::TOTAL, 3); }\n");
  world.write("project/src/total.rs", "pub const TOTAL: u8 = 3;\n");
  world.write("project/.gitignore", "target/\n");
}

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
