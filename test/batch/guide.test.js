import { chmodSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect } from "chai";
import { execa } from "execa";
import Papa from "papaparse";
import { resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { bash, call } from "../support/steps.ts";
import { PACKAGE } from "../support/world.ts";

const [, EXAMPLE] = /## A worked example.*?```sh\n(.*?)```/s.exec(
  readFileSync(join(PACKAGE, "docs/batches.md"), "utf8"),
);

describe("the batch guide's worked example", () => {
  it(
    "does the whole job as it is written, and costs nothing the second time",
    inWorld(async (world, model) => {
      const faults = { cart: ["rounding"], clean: [], hard: ["a race"], tax: ["the rate"] };
      for (const [name, found] of Object.entries(faults)) {
        world.write(`project/src/${name}.js`, "// old\n");
        model.scriptFor(`Review src/${name}.js`, call("workflow_result", { faults: found }));
      }
      world.write("project/package.json", { scripts: { test: "! grep -r broken src" } });
      world.commit();
      const edit = (name, text) => bash(`echo '// ${text}' > src/${name}.js`);
      model.scriptFor("src/cart.js: rounding", edit("cart", "fixed"), "Rounded.");
      model.scriptFor("src/tax.js: the rate", edit("tax", "broken"), "Done.", edit("tax", "mended"), "Mended.");
      model.scriptFor("src/hard.js: a race", edit("hard", "broken"), "Done.");
      const summary = model.scriptFor("Write release notes", "Two fixes.");
      const command = world.write(
        "bin/subagents",
        `#!/bin/sh\nexec "${process.execPath}" "${PACKAGE}/dist/cli.js" "$@"\n`,
      );
      chmodSync(command, 0o755);
      const env = {
        ...world.env,
        PATH: world.path("bin") + delimiter + world.env.PATH,
        npm_config_update_notifier: "false",
      };
      const job = () => execa("sh", ["-c", EXAMPLE], { cwd: world.cwd, env, extendEnv: false, all: true, input: "" });

      const { all } = await job();
      expect(
        ["cart", "tax", "hard"].map((name) => world.read(`project/src/${name}.js`)),
        all,
      ).to.eql(["// fixed\n", "// mended\n", "// old\n"]);
      expect(world.git("branch", "--list", "subagent-*").trim()).to.match(/^subagent-src-hard-js-\S+$/);
      expect(summary.requests[0].users.join()).to.contain("Rounded.\nMended.");
      expect(resultsIn(world.read("job/notes.jsonl"))[0].value).to.equal("Two fixes.");
      const { data } = Papa.parse(world.read("job/fixes.csv"), { header: true, skipEmptyLines: true });
      expect(data.map((row) => [row["input.line"], row.item, row.state, row.value, row.error.split(":")[0]])).to.eql([
        ["src/cart.js", "rounding", "completed", "Rounded.", ""],
        ["src/hard.js", "a race", "failed", "", "VERIFY_FAILED"],
        ["src/tax.js", "the rate", "completed", "Mended.", ""],
      ]);

      const paid = model.requestCount;
      expect((await job()).all).to.contain("0 applied, 2 applied before, 1 skipped.");
      expect(model.requestCount).to.equal(paid);
    }),
  ).timeout(300_000);
});
