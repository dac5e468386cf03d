import { expect } from "chai";
import { isRunning, pidFile } from "../support/processes.ts";
import { sharedSession, startSession } from "../support/session.js";
import { bash, echoTool, inOrder, latch, never } from "../support/steps.ts";
import { POOL_SETTINGS, SETTINGS } from "../support/world.ts";

const heard = ({ users }) => users.slice(1).join(", ");

for (const worker of ["thread", "process"]) {
  describe(`controlling runs in a ${worker}`, () => {
    const t = sharedSession((world) => {
      world.write(POOL_SETTINGS, { worker });
      world.write(
        "agent/extensions/boom.js",
        'export default (pi) => pi.registerCommand("boom", { handler: () => process.exit(9) });',
      );
    });
    const start = async (...steps) => {
      const script = t.model.script(...steps);
      const id = await t.pi.background(script);
      await script.request();
      return id;
    };

    it("steering arrives in order, as text, at the chosen run only", async () => {
      const first = latch(bash("true"));
      const [chosen, other] = [await start(first, heard), await start(first, heard)];
      for (const message of ["one", "/boom", "one"])
        expect(await t.pi.call("steer", { id: chosen, message })).to.eql({ id: chosen, accepted: true });
      first.open();
      expect(await t.pi.settled(chosen))
        .to.include({ value: "one, /boom, one" })
        .and.not.have.property("undelivered");
      expect((await t.pi.settled(other)).value).not.to.contain("one");
      expect(await t.pi.refusal("steer", { id: chosen, message: "late" })).to.match(/^AGENT_FAILED: .* is completed/);
    });

    it("a prompt that starts with a slash runs no command", async () => {
      expect((await t.pi.foreground({ prompt: "/boom" })).value).to.equal("ok");
    });

    it("a steer during the last turn still reaches the model", async () => {
      const last = latch("I am done.");
      const id = await start(last, heard);
      await t.pi.call("steer", { id, message: "one more thing" });
      last.open();
      expect((await t.pi.settled(id)).value).to.equal("one more thing");
    });

    it("sixteen steers may wait, and a stop lists them as undelivered", async () => {
      const id = await start({ text: "Thinking about it", end: "hang" });
      await t.pi.inspectUntil(id, ({ progress }) => progress.activity?.kind === "text");
      const messages = Array.from({ length: 17 }, (_, n) => `steer ${n}`);
      const results = await t.pi.calls(messages.map((message) => ["subagents_steer", { id, message }]));
      expect(results.map(({ isError }) => isError)).to.eql([...Array(16).fill(false), true]);
      const run = await t.pi.call("stop", { id });
      expect(run).to.deep.include({
        state: "stopped",
        partial: "Thinking about it",
        undelivered: messages.slice(0, 16),
      });
    });

    it("a steer is undelivered until the model answers the request that holds it", async () => {
      const first = latch(bash("true"));
      const script = t.model.script(first, never);
      const id = await t.pi.background(script);
      await script.request();
      await t.pi.call("steer", { id, message: "in flight" });
      first.open();
      await script.request(1);
      expect((await t.pi.call("stop", { id })).undelivered).to.eql(["in flight"]);
    });

    it("a later attempt gets the steering of an earlier one", async () => {
      const first = latch(bash("true"));
      const script = t.model.script(inOrder(first, heard), { status: 500 });
      const id = await t.pi.background(script, { retries: 1 });
      await script.request();
      await t.pi.call("steer", { id, message: "remember this" });
      first.open();
      expect(await t.pi.settled(id)).to.include({ value: "remember this", attempts: 2 });
    });

    it("stop ends one run and its command, and leaves a sibling alone", async () => {
      const { file, pid } = pidFile(t.world);
      const answer = latch("sibling");
      const [id, sibling] = [await start(bash(`echo $$ > ${file}; exec sleep 60`)), await start(answer)];
      await pid;
      expect((await t.pi.call("stop", { id })).state).to.equal("stopped");
      expect(isRunning(await pid)).to.equal(false);
      answer.open();
      expect((await t.pi.settled(sibling)).value).to.equal("sibling");
      expect((await t.pi.call("stop", { id: sibling })).state).to.equal("completed");
    });

    it("retry starts a stopped run afresh, and refuses one that is running or completed", async () => {
      const script = t.model.script(inOrder(never, "second go"));
      const id = await t.pi.background(script);
      await script.request();
      expect(await t.pi.refusal("retry", { id })).to.match(/^AGENT_FAILED: .* is running/);
      await t.pi.call("stop", { id });
      const again = await t.pi.call("retry", { id });
      expect(await t.pi.settled(again.id)).to.include({ value: "second go", retryOf: id });
      expect(await t.pi.refusal("retry", { id: again.id })).to.match(/is completed/);
    });

    it("aborting the turn cancels a foreground run and drops its request", async () => {
      const script = t.model.script(never);
      const waiting = t.pi.foreground(script);
      const { closed } = await script.request();
      await t.pi.abort();
      await closed;
      expect((await t.pi.inspect((await waiting).id)).error.code).to.equal("CANCELLED");
    });

    it("the concurrency limit refuses, and a settled run frees its slot", async () => {
      t.world.write(SETTINGS, { concurrency: 2 });
      const results = await t.pi.calls(Array(3).fill(["subagents_run", { prompt: t.model.script(never).prompt }]));
      expect(results.map(({ isError }) => isError)).to.eql([false, false, true]);
      expect(results[2].text).to.match(/^AGENT_FAILED: 2 subagents are running/);
      await t.pi.call("stop", { id: JSON.parse(results[0].text).id });
      expect((await t.pi.foreground(t.model.script("room again"))).value).to.equal("room again");
    });

    it("a foreground retry answers inline, from the original directory", async () => {
      const { id } = await t.pi.foreground(t.model.script(inOrder({ status: 400 }, bash("pwd")), echoTool));
      const elsewhere = await startSession(t.world, { cwd: t.world.root });
      expect((await elsewhere.call("retry", { id })).value).to.equal(`${t.world.cwd}\n`);
    });
  });
}
