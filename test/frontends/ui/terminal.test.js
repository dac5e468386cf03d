import { chmodSync, existsSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines } from "../../support/cli.ts";
import { eventually, processesOf } from "../../support/processes.ts";
import { bash, call, inOrder, latch, never } from "../../support/steps.ts";
import { Terminal } from "../../support/terminal.ts";
import { SETTINGS, World } from "../../support/world.ts";

describe("Pi in a real terminal", () => {
  let world;
  let terminal;
  const launch = async (args) => {
    const parent = world.model.script(call("subagents_run", args), `Launched ${args.label}.`);
    await terminal.submit(parent.prompt);
    await parent.request();
  };
  const act = async (label) => {
    await terminal.sees("a actions");
    terminal.press("Enter");
    await terminal.choose(label);
  };
  const back = async (expected) => {
    terminal.press("Escape");
    await terminal.sees(expected);
  };
  before(async () => {
    world = await World.create();
    chmodSync(world.write("editor", '#!/bin/sh\ncp "$1" "$HOME/edited"\n'), 0o755);
    terminal = new Terminal(world, { env: { VISUAL: world.path("editor") } });
    await terminal.sees("main");
  });
  after(async () => {
    terminal.close();
    await eventually(() => processesOf(world).length === 0);
    await world.close();
  });

  it("launches, watches, steers, stops, retries and continues", async () => {
    const first = latch(bash("echo '\x1b]0;title\x07looked'"));
    const streaming = ({ users }) => ({ text: `I heard: ${users.at(-1)}`, end: "hang" });
    const script = world.model.script(
      inOrder(first, "The first answer."),
      inOrder(streaming, ({ users }) => `Then: ${users.at(-1)}`),
    );
    await launch({ prompt: script.prompt, label: "digger" });
    await terminal.sees(/Subagents \(1 running\)[\s\S]*digger +waiting for the model .* tok \$0/);

    await terminal.submit("/subagents");
    await terminal.sees(/→ ● digger +role=none +running +[0-9a-f]{8}/);
    terminal.press("Enter");
    await terminal.sees(/Worker +thread/);
    terminal.press("t");
    await terminal.sees(/Transcript of digger[\s\S]*s steer/);
    terminal.press("s");
    await terminal.sees("Steer digger");
    await terminal.submit("dig deeper");
    await terminal.sees("Transcript of digger");
    first.open();
    await terminal.sees(/● bash echo 'looked'\s+↳ looked[\s\S]*› dig deeper[\s\S]*I heard: dig deeper/);

    await back("a actions");
    await act("Stop");
    await terminal.sees(/■ stopped[\s\S]*Partial +I heard: dig deeper/);
    await act("Retry");
    await terminal.sees(/✓ completed .*\s+The first answer\.[\s\S]*Retry of/);
    await act("Open result in editor");
    await eventually(() => existsSync(world.path("edited")) && world.read("edited") === "The first answer.");
    await act("Continue");
    await terminal.sees("Continue digger");
    await terminal.submit("and now?");
    await terminal.sees(/Then: and now\?[\s\S]*Continues/);

    await back("↳ digger");
    terminal.type("stopped");
    await terminal.sees("1/1");
    await back((screen) => !screen.includes("ctrl+x") && !screen.includes("Subagents ("));
    await terminal.sees(/✓ digger completed/);
  });

  it("shows a foreground run's progress, and its diff, and applies it", async () => {
    const last = latch("Edited, **boldly**.");
    await launch({
      prompt: world.model.script(bash("echo more >> README.md"), last).prompt,
      label: "editor",
      worktree: "fix",
      mode: "foreground",
    });
    await terminal.sees(/● after bash echo more >> README\.md\s+.* 1 call · .* 110 tokens/);
    last.open();
    await terminal.sees(/1 file changed on subagent-fix[\s\S]*Launched editor/);
    await terminal.submit("/subagents");
    await terminal.sees("→ ✓ ± editor");
    terminal.press("Enter");
    await terminal.sees(/Changes +not applied: README\.md\s+Edited, boldly\.[\s\S]*d diff/);
    terminal.press("d");
    await terminal.sees(/\+more[\s\S]*y apply/);
    terminal.press("y");
    await terminal.sees(/Changes +applied/);
    expect(world.read("project/README.md")).to.equal("A sample project.\nmore\n");
    await back("ctrl+x");
    await back((screen) => !screen.includes("ctrl+x"));
  });

  it("shows an unlabelled run by its prompt, with its command", async () => {
    const script = world.model.script(bash("sleep 60 # slowly"));
    await launch({ prompt: script.prompt });
    await terminal.sees(new RegExp(`${script.prompt} +bash sleep 60 # slowly .* tok`));
    await cli(world, ["stop", JSON.parse((await cli(world, ["list", "--state", "running", "--json"])).stdout)[0].id]);
    await terminal.sees((screen) => !screen.includes("Subagents ("));
  });

  it("honours backgroundWidget, and stops all", async () => {
    world.write(SETTINGS, { backgroundWidget: false });
    await launch({ prompt: world.model.script(never).prompt, label: "quiet" });
    expect(await terminal.sees("Launched quiet.")).not.to.contain("Subagents (");
    await terminal.submit("/subagents");
    await terminal.sees("→ ● quiet");
    terminal.press("C-x");
    await terminal.choose("Yes");
    await terminal.sees("→ ■ quiet");
  });

  it("opens a batch to its tasks, pages through their diffs, repairs a conflict and undoes it", async () => {
    const edit = (text) => bash(`echo ${text} > README.md`);
    const scripts = [
      world.model.script(edit("one"), "done"),
      world.model.script(edit("two"), "done", edit("both"), "repaired"),
    ];
    const input = jsonLines(scripts.map(({ prompt }, n) => ({ prompt, label: `rival-${n}` })));
    await cli(world, ["batch", "-", "--worktree", "w", "--concurrency", "1", "--out", "../rivals.jsonl"], { input });
    world.write("project/README.md", "mine\n");
    terminal.close();
    terminal = new Terminal(world);
    await terminal.sees("main");
    await terminal.submit("/subagents");
    await terminal.sees(/Tab|tab/);
    terminal.press("Tab");
    await terminal.sees("Batch rivals.jsonl");
    terminal.type("rivals");
    await terminal.sees(/→ .*Batch rivals\.jsonl: 2 tasks.*\$0\.000/);
    terminal.press("Enter");
    await terminal.sees("rival-0");
    terminal.type("rival-");
    const first = /→ .*rival-(\d)/.exec(await terminal.sees(/> rival-/))[1];
    terminal.press("Enter");
    await terminal.sees("a actions");
    terminal.press("d");
    await terminal.sees(first === "0" ? "+one" : "+two");
    terminal.press("n");
    await terminal.sees(first === "0" ? "+two" : "+one");
    if (first === "1") terminal.press("p");
    await terminal.sees("+two");
    terminal.press("y");
    await terminal.sees("Have the subagent repair its changes?");
    terminal.press("C-r");
    await terminal.choose("Yes");
    await eventually(() => world.read("project/README.md") === "both\n");
    await act("Undo apply");
    await terminal.sees("Took the changes back out");
    expect(world.read("project/README.md")).to.equal("mine\n");
  });
});
