import { expect } from "chai";
import { resultsIn } from "../support/cli.ts";
import { sharedPi } from "../support/hooks.js";
import { isFollowUp } from "../support/pi.ts";
import { latch } from "../support/steps.ts";
import { SETTINGS } from "../support/world.ts";

describe("/subagents batch", () => {
  const t = sharedPi((world) => {
    world.write(SETTINGS, { concurrency: 1 });
    world.write("project/my tasks.csv", "name\na\nb\nc\n");
  });
  const followUpAbout = (text) => t.pi.event((event) => isFollowUp(event) && JSON.stringify(event).includes(text));

  it("refuses a template that names no column", async () => {
    await t.pi.prompt("/subagents batch 'my tasks.csv' --prompt 'Look at {{nme}}'");
    expect(await t.pi.event(({ method }) => method === "notify")).to.include({ notifyType: "error" });
  });

  it("runs in the background, past the tools' limit, with one widget line and one follow-up", async () => {
    const { world, model, pi } = t;
    const answer = latch("seen");
    const script = model.scriptFor("Look at ", answer);
    await pi.prompt("/subagents batch 'my tasks.csv' --prompt 'Look at {{name}}' --runs-per-worker 3");
    await script.request(2);
    const { widgetLines } = await pi.event((event) => event.widgetLines?.[0].includes("3 running"));
    expect(widgetLines).to.have.length(1);
    expect((await pi.foreground(model.script("beside it"))).value).to.equal("beside it");
    answer.open();
    const from = pi.events.length;
    await followUpAbout("3 of 3 completed");
    await pi.send({ type: "get_state" });
    expect(pi.events.slice(from).map(({ type }) => type)).not.to.include("agent_start");
    expect(pi.followUps().filter((text) => text.includes("my tasks.results.jsonl"))).to.have.length(1);
    expect(resultsIn(world.read("project/my tasks.results.jsonl"))).to.have.length(3);
    expect((await pi.send({ type: "get_session_stats" })).data.tokens.input).to.equal(model.requestCount * 100);
  });

  it("takes the results of one batch as the input of the next", async () => {
    const { world, model, pi } = t;
    model.scriptFor("Read ", "seen");
    await pi.prompt("/subagents batch 'my tasks.csv' --prompt 'Read {{name}}' --out first.jsonl");
    await followUpAbout("first.jsonl");
    const next = model.scriptFor("Sum up a\nb\nc", "all seen");
    await pi.prompt("/subagents batch first.jsonl --group 3 --prompt 'Sum up {{rows.input.name}}' --csv sum.csv");
    await followUpAbout("sum.csv");
    expect(next.requests).to.have.length(1);
    expect(world.read("project/sum.csv")).to.contain(",completed,all seen,");
  });
});
