import { expect } from "chai";
import { execa } from "execa";
import { inWorld, sharedPi } from "../../support/hooks.js";
import { isFollowUp } from "../../support/pi.ts";
import { call, inOrder, latch, never } from "../../support/steps.ts";
import { POOL_SETTINGS } from "../../support/world.ts";

describe("follow-ups", () => {
  const t = sharedPi();
  const naming = (id) => t.pi.followUps().filter((text) => text.includes(id));
  const usageOf = (label) => t.pi.event(({ entry }) => entry?.type === "usage" && entry.note === label);

  it("name a background run once, without its value", async () => {
    const answer = latch("the whole answer");
    const id = await t.pi.background(t.model.script(answer), { label: "review" });
    answer.open();
    await t.pi.event(isFollowUp);
    await t.pi.settled(id);
    expect(naming(id)).to.have.length(1);
    expect(naming(id)[0])
      .to.contain('"review" completed')
      .and.contain("subagents_inspect")
      .and.not.contain("whole answer");
  });

  it("are not sent for foreground or stopped runs", async () => {
    const { id } = await t.pi.foreground(t.model.script("inline"));
    const stopped = await t.pi.call("stop", { id: await t.pi.background(t.model.script(never)) });
    await t.pi.inspect(id);
    expect([...naming(id), ...naming(stopped.id)]).to.eql([]);
  });

  it("go out together after a busy turn, less those that the parent has inspected", async () => {
    const answer = latch("done");
    const ids = [];
    for (const label of ["a", "b", "seen"]) ids.push(await t.pi.background(t.model.script(answer), { label }));
    const busy = latch(call("subagents_inspect", { id: ids[2] }));
    const parent = t.model.script(busy, "ok");
    const from = t.pi.events.length;
    await t.pi.prompt(parent.prompt);
    await parent.request();
    answer.open();
    await Promise.all(["a", "b", "seen"].map(usageOf));
    busy.open();
    await t.pi.event(isFollowUp, from);
    expect(naming(ids[0])).to.have.length(1).and.eql(naming(ids[1]));
    expect(naming(ids[2])).to.eql([]);
  });

  const launchTogether = async (steps) => {
    const calls = Object.entries(steps).map(([label, step]) => [
      "subagents_run",
      { label, prompt: t.model.script(step).prompt },
    ]);
    return (await t.pi.calls(calls)).map(({ text }) => JSON.parse(text).id);
  };
  const followUpOf = (id) => t.pi.event((event) => isFollowUp(event) && event.message.content.includes(id));

  it("wait for the runs that were launched together, and for no others", async () => {
    const [first, last, alone] = [latch("done"), latch("done"), latch("done")];
    const ids = await launchTogether({ first, last });
    const [other] = await launchTogether({ hanging: never });
    first.open();
    await usageOf("first");
    last.open();
    await followUpOf(ids[1]);
    expect(naming(ids[0])).to.have.length(1).and.eql(naming(ids[1]));
    await t.pi.call("stop", { id: other });

    const [result, stopped] = await launchTogether({ alone, stopped: never });
    alone.open();
    await usageOf("alone");
    await t.pi.call("stop", { id: stopped });
    await followUpOf(result);
  });

  it("bring a question at once, with the results that were waiting", async () => {
    const [early, asking] = [latch("done"), latch("NEEDS_INPUT: Which port?")];
    const ids = await launchTogether({ early, asking, slow: never });
    early.open();
    await usageOf("early");
    asking.open();
    expect((await followUpOf(ids[1])).message.content)
      .to.contain(ids[0])
      .and.contain('needs an answer (NEEDS_INPUT): "Which port?"');
    await t.pi.call("stop", { id: ids[2] });
  });

  it("still come when the launching turn was aborted", async () => {
    const answer = latch("survived");
    const parent = t.model.script(
      call("subagents_run", { prompt: t.model.script(answer).prompt }),
      inOrder(never, "ok"),
    );
    await t.pi.prompt(parent.prompt);
    const { id } = JSON.parse((await parent.request(1)).lastToolResult);
    await t.pi.send({ type: "abort" });
    answer.open();
    await t.pi.event((event) => isFollowUp(event) && event.message.content.includes(id));
    expect((await t.pi.inspect(id)).value).to.equal("survived");
  });

  it(
    "keep a waiting result across /reload, and send it once with its detached sibling's",
    inWorld(async (world, model) => {
      world.write(POOL_SETTINGS, { detach: true, idleWorkerMs: 1 });
      world.write(
        "agent/extensions/reload.js",
        'export default (pi) => pi.registerCommand("again", { handler: (_, ctx) => ctx.reload() });',
      );
      const pi = await world.startPi();
      const [first, last] = [latch("done"), latch("done")];
      await pi.calls([first, last].map((step) => ["subagents_run", { prompt: model.script(step).prompt }]));
      first.open();
      await pi.event(({ entry }) => entry?.type === "usage");
      await pi.prompt("/again");
      // A turn begins only when the reloaded extension has caught up.
      await pi.call("inspect", {});
      last.open();
      await pi.event(isFollowUp);
      await pi.call("inspect", {});
      await pi.prompt("/again");
      await pi.call("inspect", {});
      expect(pi.followUps()).to.have.length(1);
      expect(pi.followUps()[0]).to.match(/completed.*\n.*completed.*\nNo subagent/);
    }),
  );

  it(
    "remind the model of running runs after compaction",
    inWorld(async (world, model) => {
      world.write("agent/settings.json", { compaction: { keepRecentTokens: 1 } });
      const pi = await world.startPi();
      const id = await pi.background(model.script(never), { label: "audit" });
      await pi.call("inspect", {});
      model.scriptFor("conversation>", "A summary.");
      model.scriptFor("# Conversation", "A summary.");
      expect((await pi.send({ type: "compact" })).error).to.equal(undefined);
      const next = model.script("ok");
      await pi.prompt(next.prompt);
      const { users, system } = await next.request();
      expect(users.join("\n")).to.contain(`still running: "audit" (${id})`);
      expect(system).to.match(/- subagents_run: .*each need a worktree/s);
    }),
  );

  for (const mode of [["--print"], ["--mode", "json"]]) {
    it(
      `reach the model before Pi exits with ${mode.join(" ")}`,
      inWorld(async (world, model) => {
        const [failure, answer] = [latch({ status: 400 }), latch("late")];
        const calls = [failure, answer, answer].map((step) => ["subagents_run", { prompt: model.script(step).prompt }]);
        const parent = model.script({ calls }, "waiting", "still waiting", ({ users }) => `Heard: ${users.at(-1)}`);
        const pi = execa(process.execPath, world.piArguments({ args: [...mode, parent.prompt] }), {
          cwd: world.cwd,
          env: world.env,
          stdin: "ignore",
        });
        await (await parent.request(1)).closed;
        failure.open();
        expect((await parent.request(2)).users.at(-1)).to.match(/failed.*\n2 subagents are still running/);
        answer.open();
        expect((await pi).stdout).to.match(/Heard: Subagent .{1,20} completed.*completed/s);
        expect(parent.requests).to.have.length(4);
      }),
    );
  }
});
