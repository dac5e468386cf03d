import { existsSync } from "node:fs";
import { expect } from "chai";
import { eventually, processesOf } from "../../support/processes.ts";
import { bash, call, latch } from "../../support/steps.ts";
import { Terminal } from "../../support/terminal.ts";
import { World } from "../../support/world.ts";

const GATE = `export default (pi) => {
  let kept;
  pi.on("session_start", (_event, { ui }) => { kept = ui; });
  pi.on("tool_call", async ({ input: { command } }, { ui }) => {
    if (command === "echo select") await ui.select("Pick", ["One", "Two"]);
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
      await sees(new RegExp(`half a sentence[\\s\\S]*\\? Subagent ${name} .*Allow\\?\\s+ctrl\\+r to answer +touch`));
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

  it("gives a paste to the editor, although a list of choices is open", async () => {
    await launch({ label: "picker", prompt: world.model.script(bash("echo select"), "done").prompt });
    await terminal.sees("→ One");
    terminal.type("\x1b[200~pasted\nlines\x1b[201~");
    await sees(/pasted\s+lines[\s\S]*Pick\s+ctrl\+r to answer/);
    terminal.press("C-r");
    await terminal.choose("Two");
    await terminal.sees(/✓ picker completed[\s\S]*pasted\s+lines/);
    terminal.press("C-c");
  });

  it("leaves the browser closed if the user begins a prompt during an apply", async () => {
    const { prompt } = world.model.script(bash("echo more >> README.md"), "done");
    await launch({ label: "writer", worktree: "w", prompt });
    await sees(/✓ writer completed[\s\S]*± Not applied, see \/subagents: writer \(1 file\)/);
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
    await sees((screen) => screen.includes("a draft and its end") && !screen.includes("Not applied"));
    terminal.press("C-u");
  });

  it("shows a foreground run's calls, and sends it to the background", async () => {
    const last = latch("Found it.");
    const { prompt } = world.model.script(bash("echo one"), bash("echo two; false"), last);
    await launch({ label: "scout", mode: "foreground", prompt });
    await sees(/● after bash echo two; false\s+\w{8} · 2 calls .* main\s+ctrl\+b to send to the background/);
    terminal.press("C-o");
    await sees(/✓ bash echo one\s+✗ bash echo two/);
    terminal.press("C-o", "C-b");
    await sees(/sent to the background[\s\S]*Launched scout\.[\s\S]*scout +after bash echo two; false +main 2 calls/);
    last.open();
    await terminal.sees("✓ scout completed");
  });

  it("sends a run to the background from /subagents", async () => {
    const last = latch("Found it.");
    await launch({ label: "second", mode: "foreground", prompt: world.model.script(last).prompt });
    await terminal.sees("ctrl+b");
    await terminal.submit("/subagents");
    await terminal.sees("→ ● second");
    terminal.press("Enter");
    await terminal.sees("a actions");
    terminal.press("a");
    await terminal.choose("Send to the background");
    await terminal.sees("a actions");
    terminal.press("Escape");
    await terminal.sees("→ ● second");
    terminal.press("Escape");
    await terminal.sees(/Launched second\.[\s\S]*1 running/);
    last.open();
    await terminal.sees("✓ second completed");
  });

  it("keeps a finished row's time and cost, and renders its answer as Markdown", async () => {
    await launch({ label: "brief", mode: "foreground", prompt: world.model.script("Said **boldly**.").prompt });
    await sees(/✓ completed \w{8} · 0 calls · \d+s · 110 tokens · \$0[\s\S]*Launched brief/);
    terminal.press("C-o");
    await sees("Said boldly.");
    terminal.press("C-o");
  });

  it("keeps a run's question in the widget until the user replies", async () => {
    const { prompt } = world.model.script("NEEDS_INPUT: Which port?", ({ users }) => `Got ${users.at(-1)}`);
    await launch({ label: "asker", prompt });
    await sees(/\? asker needs an answer.*\s+Which port\?[\s\S]*\? asker +ctrl\+r to answer +Which port\?/);
    terminal.press("C-r");
    await sees("asker asks: Which port?");
    await terminal.submit("8080");
    await sees((screen) => screen.includes("✓ asker completed") && !screen.includes("ctrl+r"));
  });

  it("lists a question as needing an answer, and dismisses it at an empty reply", async () => {
    await launch({ label: "unsure", mode: "foreground", prompt: world.model.script("NEEDS_INPUT: Why?").prompt });
    await sees(/\? needs answer .*\s+Why\?[\s\S]*Launched unsure[\s\S]*ctrl\+r/);
    await terminal.submit("/subagents");
    await sees(/→ \? unsure .*needs answer/);
    terminal.press("Enter");
    await sees(/\? needs answer .*\s+Question +Why\?[\s\S]*a actions/);
    terminal.press("Escape");
    await terminal.sees("→ ? unsure");
    terminal.press("Escape");
    await terminal.sees("ctrl+r");
    terminal.press("C-r");
    await terminal.sees("unsure asks");
    terminal.press("Enter");
    await terminal.sees((screen) => !screen.includes("ctrl+r"));
  });
});
