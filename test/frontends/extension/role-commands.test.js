import { expect } from "chai";
import { cli } from "../../support/cli.ts";
import { sharedPi } from "../../support/hooks.js";

describe("the commands for roles", () => {
  const t = sharedPi((world) => {
    world.write("project/.pi/agents/local.md", "---\ndescription: Knows this project\n---\nBody");
    world.write("agent/agents/broken.md", "---\nlauncher: jail\n---\nBody");
  });
  const notified = async (pattern) =>
    (await t.pi.event(({ method, message }) => method === "notify" && pattern.test(message), 0)).message;

  it("list each role with its description and file", async () => {
    await t.pi.prompt("/subagents roles");
    expect(await notified(/^advisor \(gets the conversation\): /))
      .to.contain(`local: Knows this project\n  ${t.world.path("project/.pi/agents/local.md")}`)
      .and.contain('broken: Invalid: "launcher"');
  });

  it("name an untrusted project's role, and the remedy", async () => {
    expect((await cli(t.world, ["roles", "--no-approve"])).stdout).to.match(/^local: Skipped.*--approve/m);
    expect((await cli(t.world, ["doctor", "--no-approve"])).stdout).to.match(/! role local .*\n.*--approve/);
  });

  it("run a role and show its answer, with no turn of the parent's", async () => {
    const script = t.model.script("It is in cart.js.");
    await t.pi.prompt(`/subagents run scout ${script.prompt}`);
    await notified(/It is in cart\.js\./);
    await t.pi.event(({ type, message }) => type === "message_end" && message.customType === "subagents", 0);
    const next = t.model.script("ok");
    await t.pi.prompt(next.prompt);
    expect((await next.request()).users.join("\n")).to.contain("The user has started");
    expect(t.model.requestCount).to.equal(2);
  });

  it("keep a run's name when its question is answered, and the end of the question in the list", async () => {
    const script = t.model.script(`NEEDS_INPUT: ${"There are two columns. ".repeat(20)}Net or gross?`, "Kept net.");
    const { id } = await t.pi.foreground(script);
    await cli(t.world, ["continue", id, "net"]);
    const [asked, answered] = JSON.parse((await cli(t.world, ["list", "--limit", "2", "--json"])).stdout);
    expect(asked.reason).to.match(/^There are.*….*Net or gross\?$/);
    expect(answered).to.include({ continues: id, excerpt: script.prompt });
  });

  it("refuse a missing task and an unknown role", async () => {
    await t.pi.prompt("/subagents run scout");
    await notified(/^Usage: \/subagents run ROLE TASK/);
    await t.pi.prompt("/subagents run scuot Look");
    await notified(/There is no role "scuot"\. Nearest: scout/);
  });
});
