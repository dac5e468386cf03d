import { chmodSync, cpSync, mkdirSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { execa } from "execa";
import { inWorld } from "../support/hooks.js";
import { PACKAGE } from "../support/world.ts";

const NAME = "@earendil-works/pi-coding-agent";
const ROOT = "my tools";
const NODE = process.execPath;

/** A package with Pi's layout, whose command only prints its version. */
function piIn(world, folder, version = "1.10.0") {
  const directory = world.path(folder, "node_modules", NAME);
  world.write(join(directory, "package.json"), { name: NAME, version, type: "module", main: "dist/bundle/index.js" });
  world.write(join(directory, "dist/bundle/index.js"), "");
  const cli = program(world, join(directory, "dist/bundle/cli.js"), `console.log("${version}");`, NODE);
  return { directory, cli };
}

function program(world, path, text, interpreter = "/bin/sh") {
  chmodSync(world.write(path, `#!${interpreter}\n${text}\n`), 0o755);
  return world.path(path);
}

function link(world, path, target) {
  mkdirSync(dirname(world.path(path)), { recursive: true });
  symlinkSync(target, world.path(path));
}

/** What a copy of this package in the world's `home` finds: a folder, or a refusal. */
async function find(world, env = {}, home = "ours") {
  for (const part of ["lib/pi/find-pi.ts", "lib/package-files.ts", "lib/shared/text", "lib/shared/errors.ts"])
    cpSync(join(PACKAGE, part), world.path(home, part), { recursive: true });
  world.write(join(home, "package.json"), { type: "module" });
  for (const name of ["execa", "which", "valibot"])
    link(world, join(home, "node_modules", name), join(PACKAGE, "node_modules", name));
  const script = `import { findPi } from "./lib/pi/find-pi.ts"; console.log(await findPi().catch(String));`;
  const options = { env: { PATH: world.path(ROOT, "bin"), ...env }, extendEnv: false };
  return (await execa(NODE, [world.write(join(home, "ask.js"), script)], options)).stdout;
}

/** Each puts a `pi` in the folder `bin`, given the script of the package that it must lead to. */
const FORMS = {
  "a link, as npm, yarn and bun make": (world, cli) => link(world, `${ROOT}/bin/pi`, cli),
  "the installer's launcher, which reads the current release": (world, cli) => {
    piIn(world, `${ROOT}/install/releases/1.11.0`, "1.11.0");
    link(world, `${ROOT}/install/releases/1.10.0/node_modules/.bin/pi`, cli);
    world.write(`${ROOT}/install/current-version`, "1.10.0\n");
    program(
      world,
      `${ROOT}/bin/pi`,
      `root=\${0%/*}/../install; read -r version < "$root/current-version"
      exec "$root/releases/$version/node_modules/.bin/pi" "$@"`,
    );
  },
  "pnpm's script, with a path from its own folder": (world) =>
    program(
      world,
      `${ROOT}/bin/pi`,
      `exec "${NODE}" "\${0%/*}/../install/releases/1.10.0/node_modules/${NAME}/dist/bundle/cli.js" "$@"`,
    ),
  "a version manager's shim, which is a link to the manager": (world, cli) => {
    const start = `require("node:child_process").spawnSync(${JSON.stringify(cli)}, [], { stdio: "inherit" });`;
    link(world, `${ROOT}/bin/pi`, program(world, `${ROOT}/manager.cjs`, `console.log("Using 1.10.0"); ${start}`, NODE));
  },
  "Nix's wrapper, behind a profile's link": (world, cli) => {
    link(world, `${ROOT}/store/bin/.pi-wrapped`, cli);
    const text = `export PATH=/nowhere; exec "${world.path(ROOT, "store/bin/.pi-wrapped")}" "$@"`;
    link(world, `${ROOT}/bin/pi`, program(world, `${ROOT}/store/bin/pi`, text));
  },
};

describe("finding Pi", () => {
  for (const [form, make] of Object.entries(FORMS)) {
    it(
      `follows ${form}`,
      inWorld(async (world) => {
        const { directory, cli } = piIn(world, `${ROOT}/install/releases/1.10.0`);
        make(world, cli);
        expect(await find(world)).to.equal(directory);
      }),
    );
  }

  const REFUSALS = {
    "there is none": [() => {}, /CONFIG_ERROR: Pi was not found: there is no "pi" on PATH\. Install/],
    "it is a standalone binary": [
      (world) => program(world, `${ROOT}/bin/pi`, "echo 1.10.0"),
      /bin\/pi leads to no modules .* standalone binary\. Install .* PI_SUBAGENTS_PI/,
    ],
    "it is a standalone binary beside its package.json": [
      (world) => {
        program(world, `${ROOT}/bin/pi`, "echo 1.10.0");
        world.write(`${ROOT}/bin/package.json`, { name: NAME, version: "1.10.0" });
      },
      /bin\/pi has no modules .* standalone binary\. Install/,
    ],
    "its launcher fails": [
      (world) => program(world, `${ROOT}/bin/pi`, "echo No version is set >&2; exit 1"),
      /bin\/pi does not start \(No version is set\)/,
    ],
  };
  for (const [situation, [make, message]] of Object.entries(REFUSALS)) {
    it(
      `says what to do when ${situation}`,
      inWorld(async (world) => {
        make(world);
        expect(await find(world)).to.match(message);
      }),
    );
  }

  it(
    "prefers the one named, then a dependency, then the first on PATH with modules, then a clone's own",
    inWorld(async (world) => {
      const [named, dependency, users, old] = [["named"], ["app"], ["global"], ["old", "1.9.1"]].map((args) =>
        piIn(world, ...args),
      );
      program(world, "binary/pi", "echo 1.10.0");
      link(world, "users/pi", users.cli);
      link(world, "olds/pi", old.cli);
      const PATH = `${world.path("binary")}:${world.path("users")}`;
      const [, clone] = ["clone-1", "clone-2"].map((home) => piIn(world, home));
      const found = await Promise.all([
        find(world, { PATH, PI_SUBAGENTS_PI: named.directory }, "app/first"),
        find(world, { PATH }, "app/second"),
        find(world, { PATH }, "clone-1"),
        find(world, { PATH: world.path("olds") }, "clone-2"),
      ]);
      expect(found).to.eql([named, dependency, users, clone].map(({ directory }) => directory));
    }),
  );
});
