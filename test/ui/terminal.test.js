import { chmodSync, existsSync } from "node:fs";
import { expect } from "chai";
import { eventually, processesOf } from "../support/processes.ts";
import { bash, call, gate, inOrder, never } from "../support/steps.ts";
import { Terminal } from "../support/terminal.ts";
import { SETTINGS, World } from "../support/world.ts";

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
    terminal.press("a");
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
    const first = gate(bash("echo '\x1b]0;title\x07looked'"));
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
    await act("Steer");
    await terminal.sees("Steer digger");
    await terminal.submit("dig deeper");
    await terminal.sees("t transcript");
    terminal.press("t");
    await terminal.sees("Transcript of digger");
    first.open();
    await terminal.sees(/● bash echo 'looked'\s+↳ looked[\s\S]*› dig deeper[\s\S]*I heard: dig deeper/);

    await back("a actions");
    await act("Stop");
    await terminal.sees(/State +stopped[\s\S]*Partial +I heard: dig deeper/);
    await act("Retry");
    await terminal.sees(/Retry of[\s\S]*Value +The first answer\./);
    await act("Open result in editor");
    await eventually(() => existsSync(world.path("edited")) && world.read("edited") === "The first answer.");
    await act("Continue");
    await terminal.sees("Continue digger");
    await terminal.submit("and now?");
    await terminal.sees(/Continues[\s\S]*Value +Then: and now\?/);

    await back("this conversation · ");
    terminal.type("stopped");
    await terminal.sees("1/1");
    await back((screen) => !screen.includes("ctrl+x") && !screen.includes("Subagents ("));
    await terminal.sees(/✓ digger completed/);
  });

  it("shows a foreground run's progress, and its diff, and applies it", async () => {
    const last = gate("Edited.");
    await launch({
      prompt: world.model.script(bash("echo more >> README.md"), last).prompt,
      label: "editor",
      worktree: "fix",
      mode: "foreground",
    });
    await terminal.sees(/● waiting for the model .* 110 tokens/);
    last.open();
    await terminal.sees(/1 file changed on subagent-fix[\s\S]*Launched editor/);
    await terminal.submit("/subagents");
    await terminal.sees("→ ✓ editor");
    terminal.press("Enter");
    await act("View diff");
    await terminal.sees("+more");
    await back("a actions");
    await act("Apply changes");
    await terminal.sees(/Changes +applied/);
    expect(world.read("project/README.md")).to.equal("A sample project.\nmore\n");
    await back("ctrl+x");
    await back((screen) => !screen.includes("ctrl+x"));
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
});
