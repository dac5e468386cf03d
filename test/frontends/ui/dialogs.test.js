import { pathToFileURL } from "node:url";
import { expect } from "chai";
import { execa } from "execa";
import { sharedPi } from "../../support/hooks.js";
import { fault, latch, never } from "../../support/steps.ts";
import { PACKAGE } from "../../support/world.ts";

const ACTIONS = `import { registerSubagentAction } from "${pathToFileURL(`${PACKAGE}/dist/index.js`)}";
export default (pi) => {
  registerSubagentAction(pi, { label: "Shout", visible: (run) => run.state === "failed", run: (run, { ui }) => ui.notify(run.label.toUpperCase()) });
  registerSubagentAction(pi, { label: "Never", visible() { throw new Error("hidden"); }, run() {} });
};`;

describe("/subagents without a terminal", () => {
  const t = sharedPi((world) => {
    world.install("faults.js");
    world.write("agent/extensions/actions.ts", ACTIONS);
  });
  let from;
  const next = async (method) => {
    const request = await t.pi.event((event) => event.type === "extension_ui_request" && event.method === method, from);
    from = t.pi.events.indexOf(request) + 1;
    return request;
  };
  const answer = ({ id }, response) => t.pi.write({ type: "extension_ui_response", id, ...response });
  const choose = async (text) => {
    const menu = await next("select");
    answer(menu, { value: menu.options.find((option) => option.includes(text)) });
    return menu;
  };
  const browse = async (steps) => {
    from = t.pi.events.length;
    const closed = t.pi.prompt("/subagents");
    await steps();
    await choose("Close");
    await closed;
  };

  it("shows a crashed run and its transcript, with other extensions' actions, and calls no model", async () => {
    const { id } = await t.pi.foreground(t.model.script({ text: "Last words.", ...fault("exit") }), {
      label: "doomed",
    });
    const requests = t.model.requestCount;
    await browse(async () => {
      expect((await choose("doomed")).options[0]).to.contain(
        `1. label=doomed role=none [failed] ${id.slice(0, 8)} $0.0001 The worker`,
      );
      const { title, options } = await choose("Shout");
      expect(title).to.match(/Error +WORKER_CRASHED/);
      expect(options).to.eql(["Continue", "Retry", "Shout", "View transcript", "Copy agent ID", "Back"]);
      expect((await next("notify")).message).to.equal("DOOMED");
      await choose("View transcript");
      expect((await next("notify")).message).to.match(/Last words\.\n● fault exit\n\nThe run failed/);
      await choose("Back");
    });
    expect(t.model.requestCount).to.equal(requests);
  });

  it("steers and stops, and rechecks the state first", async () => {
    const last = latch("done");
    const [slow, quick] = [
      await t.pi.background(t.model.script(never), { label: "slow" }),
      await t.pi.background(t.model.script(last), { label: "quick" }),
    ];
    await browse(async () => {
      await choose("slow");
      await choose("Steer");
      answer(await next("input"), { value: "hurry" });
      expect((await next("notify")).message).to.contain("Sent to slow");
      await choose("Stop");
      await choose("Back");
      await choose("quick");
      const stale = await next("select");
      last.open();
      await t.pi.event(({ entry }) => entry?.note === "quick");
      answer(stale, { value: "Stop" });
      expect((await next("notify")).message).to.contain("is now completed");
      await choose("Back");
    });
    expect((await t.pi.inspect(slow)).state).to.equal("stopped");
    expect((await t.pi.inspect(quick)).state).to.equal("completed");
  });

  it("prints the list when there is no UI", async () => {
    const { cwd, env } = t.world;
    const { stdout } = await execa(process.execPath, t.world.piArguments({ args: ["--print", "/subagents"] }), {
      cwd,
      env,
      stdin: "ignore",
    });
    expect(stdout).to.match(/^1\. label=quick .*\n2\. label=slow .*\[stopped\].*\n3\. label=doomed/);
  });
});
