import { dirname } from "node:path";
import { expect } from "chai";
import { linkInjectedPackages } from "../../lib/worktrees/ignored/copy/injected.ts";
import { PNPM_RECORD } from "../../lib/worktrees/ignored/copy/pnpm-records.ts";
import { inWorld } from "../support/hooks.js";
import { findProgram } from "../support/programs.ts";
import { putOnPath, sh } from "../support/projects.js";

/** pnpm adds a hash to the name of a folder that is long or has a capital letter. */
const FOLDERS = { plain: "plain", capital: "Capital", "@shop/long": "long".repeat(40) };

describe("pnpm's copy of a local package outside a workspace", () => {
  for (const layout of ["isolated", "hoisted"]) {
    it(
      `follows a replaced source file, in the ${layout} layout`,
      inWorld(async (world) => {
        putOnPath(world, dirname(await findProgram("pnpm")));
        const dependencies = {};
        for (const [name, folder] of Object.entries(FOLDERS)) {
          dependencies[name] = `file:${folder}`;
          world.write(`project/${folder}/package.json`, { name, version: "1.0.0" });
          world.write(`project/${folder}/index.js`, "old");
        }
        world.write("project/package.json", { dependencies });
        sh(world, `pnpm install --offline --config.node-linker=${layout}`);
        for (const folder of Object.values(FOLDERS)) {
          world.remove(`project/${folder}/index.js`);
          world.write(`project/${folder}/index.js`, "new");
        }
        const installed = () => Object.keys(FOLDERS).map((name) => world.read(`project/node_modules/${name}/index.js`));
        expect(installed()).to.eql(["old", "old", "old"]);
        linkInjectedPackages(world.cwd, world.path(`project/${PNPM_RECORD}`));
        expect(installed()).to.eql(["new", "new", "new"]);
      }),
    );
  }
});
