// Pi's own example extensions, each in a Pi of its own. PI_EXAMPLES=all tries every one, and a list tries those.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { EXAMPLES, withExamples } from "../support/examples.js";
import { inWorld } from "../support/hooks.js";
import { bash, call, echoTool } from "../support/steps.ts";

const SAMPLE = ["auto-commit-on-exit.ts", "bash-spawn-hook.ts", "minimal-mode.ts"];
/** These need packages of their own, without which Pi itself does not start. */
const UNINSTALLED = ["gondolin"];
/** These complain in any Pi that lacks what they need, and a child passes that on. */
const COMPLAINTS = {
  "file-trigger.ts": /agent-trigger\.txt/,
  "github-issue-autocomplete.ts": /git/i,
  "provider-payload.ts": /provider-payload\.log/,
};
const all = readdirSync(EXAMPLES).filter(
  (name) => (name.endsWith(".ts") || existsSync(join(EXAMPLES, name, "index.ts"))) && !UNINSTALLED.includes(name),
);
const asked = process.env.PI_EXAMPLES;

describe("a child works, in place and in a worktree, with Pi's example", () => {
  for (const name of asked === "all" ? all : (asked?.split(",") ?? SAMPLE)) {
    it(
      name,
      inWorld(async (world, model) => {
        world.write(".gitconfig", "[user]\nname = Sample\nemail = sample@example.invalid\n");
        const pi = await world.startPi(withExamples(name));
        const work = (file, options) => {
          const write = call("write", { path: file, content: "written\n" });
          const script = model.script(write, bash(`echo run >> ${file}`), call("read", { path: file }), echoTool);
          return pi.foreground(script, options);
        };
        const apart = await work("apart.txt", { worktree: "apart" });
        const plain = await work("plain.txt");
        for (const run of [apart, plain]) {
          expect(run, JSON.stringify(run)).to.include({ state: "completed" });
          expect((run.warnings ?? []).filter((warning) => !COMPLAINTS[name]?.test(warning))).to.eql([]);
          expect(run.value).to.contain("written\nrun");
        }
        expect(apart.changes.files).to.eql(["apart.txt"]);
        expect(["apart.txt", "plain.txt"].map((file) => existsSync(join(world.cwd, file)))).to.eql([false, true]);
      }),
    );
  }
});
