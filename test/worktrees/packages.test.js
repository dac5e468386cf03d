// Real package managers, with local archives in place of a registry.

import { existsSync, readdirSync } from "node:fs";
import { dirname } from "node:path";
import { expect } from "chai";
import { outcomesOf } from "../batch/merge/setting.js";
import { findProgram, withBubblewrap } from "../support/programs.ts";
import { keepNpmOffline, putOnPath, pythonPackage, sh, virtualEnvironment } from "../support/projects.js";
import { withRepository } from "../support/repository.js";
import { bash } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const UPGRADE = "sed -i s/double-1.tgz/double-2.tgz/ package.json";
const statesOf = (results) => results.map(({ state, error }) => error?.code ?? state);

describe("a worktree's dependencies", () => {
  const t = {};
  withRepository((shared) => Object.assign(t, shared));
  const apply = (runs, options) => t.manager.apply({ ids: runs.map(({ id }) => id), ...options }, t.context);
  let batches = 0;
  /** Runs tasks one after the other. A task is a command, or a list of them, one for each time that it is asked. */
  function inTurn(tasks, options) {
    const scripts = tasks.map((task) =>
      t.world.model.script(...[task].flat().flatMap((step) => [bash(step), "Done."])),
    );
    const given = scripts.map(({ prompt }, key) => ({ key, prompt, worktree: "work" }));
    const all = { name: `${batches++}`, verifyRounds: 0, concurrency: 1, ...options };
    return Array.fromAsync(t.manager.batch(given, all, t.context));
  }
  async function use(program, condaPackage) {
    putOnPath(t.world, dirname(await findProgram(program, condaPackage)));
    process.env.PATH = t.world.env.PATH;
  }
  let path;
  beforeEach(() => {
    path = t.world.env.PATH;
  });
  afterEach(() => {
    t.world.env.PATH = path;
  });

  /** The package `double` has `half` in version 1, and not in version 2. */
  function installShop({ directory = ".", install = "npm install --offline --no-audit" } = {}) {
    const { world } = t;
    keepNpmOffline(world);
    world.write(`project/${directory}/package.json`, {
      name: "shop",
      version: "1.0.0",
      dependencies: { double: "file:./double-1.tgz" },
    });
    for (const [version, code] of [
      [1, "exports.half = () => {};"],
      [2, "exports.twice = () => {};"],
    ]) {
      world.write("double/package/package.json", { name: "double", version: `${version}.0.0` });
      world.write("double/package/index.js", code);
      sh(world, `tar -czf ${directory}/double-${version}.tgz -C ../double package`);
    }
    world.write(`project/${directory}/check.js`, "");
    world.write("project/.gitignore", "node_modules/\n");
    sh(world, `cd ${directory}; ${install}`);
    world.commit();
  }
  /** The usual shop, which npm installs only once. */
  function shop() {
    const { world } = t;
    if (existsSync(world.path("shop"))) {
      sh(world, "rm -rf .git; cp -a ../shop/. .");
    } else {
      installShop();
      sh(world, "cp -a . ../shop");
    }
  }
  const calls = (name) => `echo 'require("double").${name}()' > check.js`;

  for (const program of ["pnpm", "bun"]) {
    it(`follow a manifest that a task edits without running ${program}, and the next task has the user's`, async () => {
      await use(program);
      installShop({ install: `${program} install` });
      const results = await inTurn([`${UPGRADE}; ${calls("half")}`, calls("half"), `${UPGRADE}; ${calls("twice")}`], {
        verify: "node check.js",
      });
      expect(statesOf(results), JSON.stringify(results)).to.eql(["VERIFY_FAILED", "completed", "completed"]);
      expect(results[0].error.message).to.contain("half is not a function");
      expect(results[2].changes.files.join()).to.contain("lock");
    });
  }

  it("are installed for the merged test in a nested project, and apply and undo name the command", async () => {
    installShop({ directory: "web" });
    const verify = "node web/check.js";
    const [upgrade, user] = await inTurn([`cd web; ${UPGRADE}`, `cd web; ${calls("half")}`], { verify });
    const resolved = await apply([upgrade, user], { includeFlagged: true });
    expect(outcomesOf(resolved), JSON.stringify(resolved)).to.eql(["applied", "refused"]);
    const reminder = ["Your dependencies have changed. Run `npm install` in web/."];
    expect(resolved[0].warnings).to.eql(reminder);

    // The user has not run that command, so their own node_modules is now the old one.
    const [again] = await apply([user], { includeFlagged: true });
    expect(again.reason).to.contain("half is not a function");
    expect((await t.manager.undo({ id: upgrade.id }, t.context)).warnings).to.eql(reminder);
  });

  it("update a lockfile that no scope counts, also in a later round or a continuation", async () => {
    shop();
    const options = { verify: "node check.js", verifyRounds: 1, scope: ["package.json", "check.js"] };
    const [result] = await inTurn([[`${UPGRADE}; ${calls("half")}`, calls("twice"), "true"]], options);
    expect(result.state, result.error?.message).to.equal("completed");
    expect(result.changes.files).to.include("package-lock.json");
    const next = await t.manager.continue({ id: result.id, message: "Go on.", mode: "foreground" }, t.context);
    expect(next.state, next.error?.message).to.equal("completed");
  });

  it("are left alone after an edit to a version or a script", async () => {
    shop();
    const edit = "npm version --no-git-tag-version 2.0.0; npm pkg set scripts.postinstall=false";
    const results = await inTurn([edit], { verify: "node check.js" });
    const resolved = await apply(results);
    expect(resolved[0], JSON.stringify(results)).to.include({ outcome: "applied" }).and.not.have.property("warnings");
  });

  it("stop an apply before any blame or repair if they cannot be installed, until it is given a command", async () => {
    shop();
    const results = await inTurn(["sed -i s/double-1.tgz/missing.tgz/ package.json", "touch innocent"], {});
    const stopped = await apply(results, { verify: "node check.js", repair: true });
    for (const { reason } of stopped) expect(reason).to.match(/could not be installed.*--install/s);
    const given = await apply(results, { verify: "test -e node_modules/ok", install: "touch node_modules/ok" });
    expect(outcomesOf(given)).to.eql(["applied", "applied"]);
  });

  it("stop an apply after a change to requirements.txt, which has no usual command", async () => {
    const results = await inTurn(["echo six > requirements.txt"], {});
    const [stopped] = await apply(results, { verify: "true" });
    expect(stopped.reason).to.match(/could not be tested.*--install/s);
    expect(outcomesOf(await apply(results, { verify: "true", install: "true" }))).to.eql(["applied"]);
  });

  it("are installed after a repair has resolved a conflict in package.json", async () => {
    shop();
    const bump = (version) => `sed -i s/1.0.0/${version}/ package.json`;
    const resolve = `git checkout HEAD~1 -- package.json; ${UPGRADE}; ${calls("twice")}`;
    const options = { verify: "node check.js", install: "npm install --offline --no-audit" };
    const results = await inTurn([bump("2.0.0"), [bump("3.0.0"), resolve]], options);
    const resolved = await apply(results, { repair: true, includeFlagged: true });
    expect(outcomesOf(resolved), JSON.stringify(resolved)).to.eql(["applied", "applied"]);
    expect(t.world.read("project/package.json")).to.contain("double-2.tgz");
  });

  it("are installed for a continuation", async () => {
    shop();
    const [{ id }] = await inTurn([[UPGRADE, `${calls("twice")}; node check.js && touch passed`]], {});
    const next = await t.manager.continue({ id, message: "Go on.", mode: "foreground" }, t.context);
    expect(next.changes.files).to.include("passed");
  });

  it("run a model's install script only in the run's sandbox, and not at all in an untrusted project", async () => {
    shop();
    await withBubblewrap(t.world);
    process.env.PATH = t.world.env.PATH;
    const script = `touch node_modules/ran; touch ${t.world.path("escaped")} || true`;
    const { prompt } = t.world.model.script(bash(`${UPGRADE}; npm pkg set scripts.postinstall='${script}'`), "Done.");
    const request = { prompt, worktree: "work", mode: "foreground", verifyRounds: 0 };
    const confined = await t.manager.run({ ...request, sandbox: true, verify: "test -e node_modules/ran" }, t.context);
    const extensionContext = Object.create(t.context.extensionContext, { isProjectTrusted: { value: () => false } });
    const verify = "grep twice node_modules/double/index.js && test ! -e node_modules/ran";
    const untrusted = await t.manager.run({ ...request, verify }, { extensionContext });
    expect(statesOf([confined, untrusted]), JSON.stringify([confined, untrusted])).to.eql(["completed", "completed"]);
    expect(existsSync(t.world.path("escaped"))).to.equal(false);
  });

  it("do not include what the install command built from another run's edits", async () => {
    t.world.write("project/.gitignore", "built\n");
    t.world.write("project/limit", "10\n");
    t.world.write(POOL_SETTINGS, { worktreeSetup: { install: "cp limit built" } });
    const [{ id }] = await inTurn([["echo 99 > limit", "cp built seen"]], {});
    const next = await t.manager.continue({ id, message: "Go on.", mode: "foreground" }, t.context);
    expect(t.world.git("show", `${next.changes.branch}:seen`)).to.contain("99");
    expect(statesOf(await inTurn(["true"], { verify: "cmp limit built" }))).to.eql(["completed"]);
  });

  const GOOD_BAD_GOOD = ["1 + 2", "4", "2 + 1"].map((total) => `echo 'TOTAL = ${total}' > src/till/__init__.py`);
  const EXPECTED = ["completed", "VERIFY_FAILED", "completed"];
  const withoutBytecode = (command) => `PYTHONDONTWRITEBYTECODE=1 ${command}`;

  it("follow uv's lockfile, for a task that adds a package without installing it", async () => {
    const { world } = t;
    await use("uv");
    await pythonPackage(world);
    world.write("wheel/extra.py", "");
    world.write("wheel/extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1\n");
    world.write("wheel/extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    world.write("wheel/extra-1.dist-info/RECORD", "");
    sh(world, "python3 -m zipfile -c extra-1-py3-none-any.whl ../wheel/*; uv sync --offline");
    world.commit();
    const verify = ".venv/bin/python -c 'import extra'";
    const results = await inTurn(["uv add --offline --no-sync ./extra-1-py3-none-any.whl", "touch other"], { verify });
    expect(statesOf(results), JSON.stringify(results)).to.eql(["completed", "VERIFY_FAILED"]);
  });

  for (const [name, prepare] of Object.entries({
    "user site": (world) => sh(world, "python3 -m pip install --break-system-packages --user --no-index -e ."),
    "virtual environment": (world) => virtualEnvironment(world, "../env"),
  })) {
    it(`get pip's editable install, and the user's ${name} stays as it was`, async () => {
      const { world } = t;
      await pythonPackage(world);
      prepare(world);
      if (existsSync(world.path("env"))) putOnPath(world, world.path("env/bin"));
      process.env.PATH = world.env.PATH;
      world.commit();
      const installed = () => sh(world, "find ../env ../.local -name till.pth -exec cat {} + || true").toString();
      const before = installed();
      const install = "python3 -m pip install --break-system-packages --no-index -e .";
      const results = await inTurn(GOOD_BAD_GOOD, { install, verify: withoutBytecode("check-till") });
      expect(statesOf(results), JSON.stringify(results)).to.eql(EXPECTED);
      expect(installed()).to.equal(before);
      for (const folder of ["env", ".local"]) world.remove(folder);
    });
  }

  it("include Poetry's environment, with or without an install command, and none is left in its cache", async () => {
    const { world } = t;
    await use("poetry");
    await pythonPackage(world);
    const scripts = '[project.scripts]\ncheck-till = "till.check:main"\n';
    world.write("project/pyproject.toml", `[project]\nname = "till"\nversion = "1"\n${scripts}`);
    // Most of a new environment's files would be pip's, and Poetry does not use it.
    world.write("project/poetry.toml", "[virtualenvs.options]\nno-pip = true\n");
    sh(world, "poetry install");
    world.commit();
    const environments = dirname(sh(world, "poetry env info --path").toString().trim());
    const before = readdirSync(environments);
    for (const options of [{}, { install: "poetry install" }]) {
      const results = await inTurn(GOOD_BAD_GOOD, { ...options, verify: withoutBytecode("poetry run check-till") });
      expect(statesOf(results), JSON.stringify(results)).to.eql(EXPECTED);
    }
    expect(readdirSync(environments)).to.eql(before);
    sh(world, "poetry run check-till");
  });
});
