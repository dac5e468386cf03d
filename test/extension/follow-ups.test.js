import { expect } from "chai";
import { execa } from "execa";
import { inWorld, sharedPi } from "../support/hooks.js";
import { isFollowUp } from "../support/pi.ts";
import { call, inOrder, latch, never } from "../support/steps.ts";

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

  for (const mode of [["--print"], ["--mode", "json"]]) {
    it(
      `reach the model before Pi exits with ${mode.join(" ")}`,
      inWorld(async (world, model) => {
        const answer = latch("late");
        const launch = call("subagents_run", { prompt: model.script(answer).prompt });
        const parent = model.script(launch, "waiting", ({ users }) => `Heard: ${users.at(-1)}`);
        const pi = execa(process.execPath, world.piArguments({ args: [...mode, parent.prompt] }), {
          cwd: world.cwd,
          env: world.env,
          stdin: "ignore",
        });
        await (await parent.request(1)).closed;
        answer.open();
        expect((await pi).stdout).to.match(/Heard: Subagent .{1,20} completed/);
      }),
    );
  }
});
