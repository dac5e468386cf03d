import { expect } from "chai";
import { createSubagentManager } from "../../../lib/index.ts";
import { cli } from "../../support/cli.ts";
import { inWorld, sharedPi } from "../../support/hooks.js";
import { isolate } from "../../support/library.ts";
import { isFollowUp } from "../../support/pi.ts";
import { bash, inOrder, latch, never } from "../../support/steps.ts";
import { POOL_SETTINGS, SETTINGS } from "../../support/world.ts";

describe("a Pi and the shells around it", () => {
  const t = sharedPi((world) => {
    world.write(SETTINGS, { concurrency: 3 });
    return { args: ["--exclude-tools", "write"] };
  });
  const inShell = async (command) => (await t.pi.calls([["bash", { command }]]))[0].text;
  const nextRequest = async () => {
    const script = t.model.script("ok");
    await t.pi.prompt(script.prompt);
    return script.request();
  };

  it("tells its model the limit, the command and the skill", async () => {
    const { body, system } = await nextRequest();
    const definitions = JSON.stringify(body.tools.filter((tool) => tool.function.name.startsWith("subagents_")));
    expect(definitions).to.contain("the limit is 3 at once").and.have.length.below(4000);
    expect(system).to.contain("skills/subagents/SKILL.md");
    expect((await t.world.childRequest(t.pi)).system).not.to.contain("SKILL.md");
  });

  it("owns what its model starts in its shell: restrictions, cost and follow-up", async () => {
    const script = t.model.script("from the shell");
    expect(await inShell(`subagents run --label shelled '${script.prompt}'`)).to.equal("from the shell\n");
    expect(script.requests[0].tools).to.eql(["bash", "edit", "read"]);
    await t.pi.event(({ entry }) => entry?.type === "usage" && entry.note === "shelled");
    const { id } = (await t.pi.call("inspect", {})).at(-1);
    expect(await t.pi.refusal("steer", { id, message: "x" })).to.contain(`subagents continue ${id.slice(0, 8)}`);

    const answer = latch("more");
    const continuation = (
      await inShell(`subagents continue ${id.slice(0, 8)} --detach '${t.model.script(answer).prompt}'`)
    ).trim();
    answer.open();
    await t.pi.event((event) => isFollowUp(event) && event.message.content.includes(continuation));
    expect(t.pi.followUps().join()).not.to.contain(id);

    const task = t.model.script("batched");
    await inShell(`echo '{"prompt":"${task.prompt}"}' | subagents batch -`);
    expect(task.requests[0].tools).to.eql(["bash", "edit", "read"]);
    await t.pi.event(({ entry }) => entry?.type === "usage" && entry.note === "batch");
  });

  it("learns what the user did elsewhere, without being woken", async () => {
    const script = t.model.script(
      bash("touch made"),
      inOrder(never, ({ users }) => `Heard: ${users.at(-1)}`),
    );
    const id = await t.pi.background(script, { worktree: "work" });
    await script.request(1);
    const requests = t.model.requestCount;
    await cli(t.world, ["steer", id, "from afar"]);
    await cli(t.world, ["stop", id]);
    expect((await cli(t.world, ["diff", id])).stdout).to.contain("diff --git a/made");
    expect((await cli(t.world, ["list", "--limit", "1"])).stdout).to.match(
      /^\w{8} .* \$0\.0001 .*\(1 file unapplied\)\n1 run, \$0\.0001 in all\.$/,
    );
    expect(t.model.requestCount).to.equal(requests);
    expect((await cli(t.world, ["continue", id])).stdout).to.equal("Heard: from afar");
    expect((await t.pi.inspect(id.slice(0, 8))).changes.next).to.contain("subagents apply");
    await cli(t.world, ["apply", id]);
    expect((await nextRequest()).users.join("\n"))
      .to.contain("stopped by the user")
      .and.match(/user has steered.*user has continued.*user has applied/s);
  });

  it("is given a failure's reason, and with followUpChars the start of an answer", async () => {
    t.world.write(POOL_SETTINGS, { followUpChars: 5 });
    const followUpOf = async (step) => {
      const id = await t.pi.background(t.model.script(step));
      return (await t.pi.event((event) => isFollowUp(event) && event.message.content.includes(id))).message.content;
    };
    expect(await followUpOf("Short and long")).to.match(/its own words.*: "Short…"/);
    expect(await followUpOf({ status: 400, text: "the reason" })).to.match(
      /the reason.*\nNo subagent is still running/,
    );
  });

  it("offers, when resumed, to continue what its exit stopped", async () => {
    const script = t.model.script(bash("true"), inOrder(never, "finished"));
    const id = await t.pi.background(script);
    await script.request(1);
    const { sessionFile } = (await t.pi.send({ type: "get_state" })).data;
    await t.pi.quit();
    t.pi = await t.world.startPi({ args: ["--session", sessionFile] });
    expect((await nextRequest()).users.join()).to.contain(`subagents continue ${id}`);
    const offer = await t.pi.event(({ method }) => method === "confirm");
    t.pi.write({ type: "extension_ui_response", id: offer.id, confirmed: true });
    await t.pi.event((event) => isFollowUp(event) && event.message.content.includes('"finis…"'));
    expect(script.requests.map(({ turn }) => turn)).to.eql([0, 1, 1]);
  });
});

describe("waiting in the library", () => {
  it(
    "returns one run, the first, or those that settled in time",
    inWorld(async (world, model) => {
      isolate(world);
      const manager = createSubagentManager({ cwd: world.cwd });
      const [slow, quick] = await Promise.all(
        [never, "quick"].map((step) => manager.run({ prompt: model.script(step).prompt })),
      );
      const ids = [slow.id, quick.id];
      expect((await manager.wait({ ids, any: true })).map(({ value }) => value)).to.eql(["quick"]);
      expect((await manager.wait({ id: slow.id, timeoutMs: 1 })).state).to.equal("running");
      const all = manager.wait({ ids });
      await manager.stop({ id: slow.id });
      expect((await all).map(({ state }) => state)).to.eql(["stopped", "completed"]);
      await manager.dispose();
    }),
  );
});
