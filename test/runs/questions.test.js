import { expect } from "chai";
import { execa } from "execa";
import { sharedPi } from "../support/hooks.js";
import { bash, call, echoTool } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

const CHECK = `export default (pi) => pi.on("tool_call", async ({ toolName, input: { command } }, { ui }) => {
  if (toolName !== "bash") return;
  const answer = await { confirm: () => ui.confirm("Allow?", "It is risky"), select: () => ui.select("Which?", ["\\x1b[31ma", "b"]), input: () => ui.input("Name?") }[command]();
  return { block: true, reason: "answer " + JSON.stringify(answer) };
});`;

for (const worker of ["thread", "process"]) {
  describe(`questions from a ${worker}`, () => {
    const t = sharedPi((world) => {
      world.write(POOL_SETTINGS, { worker });
      world.write("agent/extensions/check.js", CHECK);
    });
    const isAbout = (label) => (event) => event.type === "extension_ui_request" && event.title?.includes(label);
    const ask = async (kind, label) => {
      const id = await t.pi.background(t.model.script(bash(kind), echoTool), { label });
      await t.pi.inspectUntil(id, ({ progress }) => progress.activity?.kind === "waiting");
      return id;
    };

    it("reach the user one at a time, naming the subagent", async () => {
      const cases = [
        ["confirm", { confirmed: true }, true],
        ["select", { value: "a" }, "\x1b[31ma"],
        ["input", { value: "typed" }, "typed"],
      ];
      const ids = [];
      for (const [kind] of cases) ids.push(await ask(kind, `asker-${kind}`));
      for (const [at, [kind, response, answer]] of cases.entries()) {
        const question = await t.pi.event(isAbout(`asker-${kind}`));
        expect(question.method).to.equal(kind);
        expect(t.pi.events.filter(isAbout("asker-"))).to.have.length(at + 1);
        t.pi.write({ type: "extension_ui_response", id: question.id, ...response });
        expect((await t.pi.settled(ids[at])).value).to.equal(`answer ${JSON.stringify(answer)}`);
      }
    });

    it("are withdrawn by a stop, which lets the next one through", async () => {
      const [first, second] = [await ask("confirm", "first"), await ask("confirm", "second")];
      expect((await t.pi.call("stop", { id: first })).state).to.equal("stopped");
      t.pi.write({ type: "extension_ui_response", id: (await t.pi.event(isAbout("second"))).id, cancelled: true });
      expect((await t.pi.settled(second)).value).to.equal("answer false");
    });

    it("are declined at once when there is no UI", async () => {
      const child = t.model.script(bash("confirm"), echoTool);
      const { prompt } = t.model.script(call("subagents_run", { prompt: child.prompt, mode: "foreground" }), echoTool);
      const { cwd, env } = t.world;
      const { stdout } = await execa(process.execPath, t.world.piArguments({ args: ["--print", prompt] }), {
        cwd,
        env,
        stdin: "ignore",
      });
      expect(JSON.parse(stdout).value).to.equal("answer false");
    });
  });
}
