import { expect } from "chai";
import { sharedPi } from "../../support/hooks.js";
import { isRunning, pidFile } from "../../support/processes.ts";
import { bash, never } from "../../support/steps.ts";

describe("replacing Pi's session during a run", () => {
  const t = sharedPi((world) => {
    world.write(
      "agent/extensions/reload.js",
      'export default (pi) => pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });',
    );
  });
  const data = async (type) => (await t.pi.send({ type })).data;

  it("/new asks first, and does nothing if the user declines", async () => {
    const id = await t.pi.background(t.model.script(never));
    const from = t.pi.events.length;
    const switched = t.pi.send({ type: "new_session" });
    const question = await t.pi.event(({ method }) => method === "confirm", from);
    t.pi.write({ type: "extension_ui_response", id: question.id, confirmed: false });
    expect([question.title, (await switched).data.cancelled]).to.eql(["Stop 1 running subagent?", true]);
    expect((await t.pi.inspect(id)).state).to.equal("running");
    await t.pi.call("stop", { id });
  });

  for (const [command, replace] of Object.entries({
    "/new": () => t.pi.send({ type: "new_session" }),
    "/reload": () => t.pi.prompt("/again"),
    "/fork": async () =>
      t.pi.send({ type: "fork", entryId: (await data("get_fork_messages")).messages.at(-1).entryId }),
    "/resume": async () => t.pi.send({ type: "switch_session", sessionPath: (await data("get_state")).sessionFile }),
  })) {
    it(`${command} stops the run, keeps its record, and tells only its own conversation`, async () => {
      const { file, pid } = pidFile(t.world);
      const id = await t.pi.background(t.model.script(bash(`echo $$ > ${file}; exec sleep 60`)));
      await pid;
      await replace();
      expect(isRunning(await pid)).to.equal(false);
      expect((await t.pi.inspect(id)).state).to.equal("stopped");
      expect((await t.pi.foreground(t.model.script("works"))).value).to.equal("works");
      expect(t.pi.followUps().filter((text) => text.includes(id))).to.have.length(
        Number(/reload|resume/.test(command)),
      );
      expect(t.pi.events.filter(({ type }) => type === "extension_error")).to.eql([]);
    });
  }
});
