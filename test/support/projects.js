// Small projects that their real package managers can install with no registry.
import { execFileSync } from "node:child_process";
import { userInfo } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { findProgram } from "./programs.ts";

export const sh = ({ cwd, env }, command) => execFileSync("sh", ["-ec", command], { cwd, env, stdio: "pipe" });
export const putOnPath = ({ env }, ...folders) => {
  env.PATH = [...folders, env.PATH].join(delimiter);
};

/** With a new home, npm would ask a registry for its own latest version. */
export const keepNpmOffline = (world) => world.write(".npmrc", "update-notifier=false\n");

export function workspace(world, version) {
  keepNpmOffline(world);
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
        "till-1.dist-info/entry_points.txt": "[console_scripts]\\ncheck-till = till.check:main\\npytest = till.check:main\\n",
    }
    record = "till-1.dist-info/RECORD"
    files[record] = "".join(name + ",,\\n" for name in [*files, record])
    with zipfile.ZipFile(os.path.join(directory, "till-1-py3-none-any.whl"), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "till-1-py3-none-any.whl"
`;

export async function pythonPackage(world) {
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

/** Makes a virtual environment with a link to Python's own pip. To install a copy there would take five seconds. */
export function virtualEnvironment(world, path) {
  const pip = "$(python3 -c 'import pip; print(pip.__path__[0])')";
  sh(world, `python3 -m venv --without-pip ${path}; ln -s "${pip}" ${path}/lib/python*/site-packages/`);
}

export async function pipInstall(world, venv) {
  await pythonPackage(world);
  virtualEnvironment(world, venv);
  sh(world, `${venv}/bin/python -m pip install --no-index --editable .`);
  world.env.VIRTUAL_ENV = venv;
  putOnPath(world, join(venv, "bin"));
}

export async function crate(world) {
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
