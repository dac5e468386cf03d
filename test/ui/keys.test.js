import { existsSync } from "node:fs";
import { expect } from "chai";
import { eventually, processesOf } from "../support/processes.ts";
import { bash, call, latch } from "../support/steps.ts";
import { Terminal } from "../support/terminal.ts";
import { World } from "../support/world.ts";

const GATE = `export default (pi) => {
  let kept;
  pi.on("session_start", (_event, { ui }) => { kept = ui; });
  pi.on("tool_call", async ({ input: { command } }, { ui }) => {
    if (!command?.startsWith("touch")) return;
    if (!(await (command.includes("kept") ? kept : ui).confirm("Allow?", command))) return { block: true, reason: "no" };
  });
};`;

describe("The keys in an 80x24 terminal", () => {
  let world;
  let terminal;
  const launch = async (args, ...later) => {
    const parent = world.model.script(call("subagents_run", args), `Launched ${args.label}.`, ...later);
    await terminal.submit(parent.prompt);
    await parent.request();
    return parent;
  };
  const sees = async (expected) => {
    const screen = await terminal.sees(expected);
    if (process.env.SHOW) console.log(screen);
    return screen;
  };
  before(async () => {
    world = await World.create();
    world.write("agent/extensions/gate.js", GATE);
    world.write("agent/pi-subagent-pool.json", {
      verify: `test ! -e ${world.path("hold")} || until test -e ${world.path("go")}; do sleep 0.1; done`,
    });
    terminal = new Terminal(world, { columns: 80, rows: 24 });
    await terminal.sees("main");
  });
  after(async () => {
    terminal.close();
    await eventually(() => processesOf(world).length === 0);
    await world.close();
  });

  for (const name of ["given", "kept"])
    it(`holds a question from an extension's ${name} ui while the user writes a prompt`, async () => {
      const command = latch(bash(`touch ${name}`));
      await launch({ label: name, prompt: world.model.script(command, "done").prompt });
      await terminal.sees(`Launched ${name}.`);
      terminal.type("half a sentence");
      await terminal.sees("half a sentence");
      command.open();
      await sees(new RegExp(`half a sentence[^]*\\? Subagent ${name} .*Allow\\?\\s+ctrl\\+r to answer +touch`));
      terminal.press("C-u");
      await terminal.sees("→ Yes");

      const next = world.model.script(`Heard ${name}.`);
      terminal.type(`${next.prompt}\r`);
      await terminal.sees(`Heard ${name}.`);
      expect(existsSync(world.path(`project/${name}`))).to.equal(false);
      terminal.press("C-r");
      await terminal.choose("Yes");
      await terminal.sees(`✓ ${name} completed`);
      expect(existsSync(world.path(`project/${name}`))).to.equal(true);
    });

  it("leaves the browser closed if the user begins a prompt during an apply", async () => {
    const { prompt } = world.model.script(bash("echo more >> README.md"), "done");
    await launch({ label: "writer", worktree: "w", prompt });
    await terminal.sees("✓ writer completed");
    world.write("hold", "");
    world.write("project/other.txt", "so that the merged tree is a new one");
    await terminal.submit("/subagents");
    await terminal.sees("→ ✓ ± writer");
    terminal.press("Enter");
    await terminal.sees("d diff");
    terminal.press("d");
    await terminal.sees("y apply");
    terminal.press("y");
    await terminal.sees((screen) => !screen.includes("y apply"));
    terminal.type("a draft");
    await terminal.sees("a draft");
    world.write("go", "");
    await terminal.sees("Applied the changes");
    terminal.type(" and its end");
    await sees("a draft and its end");
    terminal.press("C-u");
  });
});
