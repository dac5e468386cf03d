import { expect } from "chai";
import { resultsIn } from "../support/cli.ts";
import { inWorld } from "../support/hooks.js";
import { isFollowUp } from "../support/pi.ts";
import { latch } from "../support/steps.ts";
import { SETTINGS } from "../support/world.ts";

describe("/subagents batch", () => {
  it(
    "runs in the background, past the tools' limit, with one widget line and one follow-up",
    inWorld(async (world, model) => {
      world.write(SETTINGS, { concurrency: 1 });
      world.write("project/my tasks.csv", "name\na\nb\nc\n");
      const answer = latch("seen");
      const script = model.scriptFor("Look at ", answer);
      const pi = await world.startPi();
      await pi.prompt("/subagents batch 'my tasks.csv' --prompt 'Look at {{nme}}'");
      expect(await pi.event(({ method }) => method === "notify")).to.include({ notifyType: "error" });

      await pi.prompt("/subagents batch 'my tasks.csv' --prompt 'Look at {{name}}' --runs-per-worker 3");
      await script.request(2);
      const { widgetLines } = await pi.event((event) => event.widgetLines?.[0].includes("3 running"));
      expect(widgetLines).to.have.length(1);
      expect((await pi.foreground(model.script("beside it"))).value).to.equal("beside it");
      answer.open();
      await pi.event(isFollowUp);
      await pi.call("inspect", {});
      expect(pi.followUps()).to.have.length(1);
      expect(pi.followUps()[0]).to.match(/3 of 3 completed.*my tasks\.results\.jsonl/);
      expect(resultsIn(world.read("project/my tasks.results.jsonl"))).to.have.length(3);
      expect((await pi.send({ type: "get_session_stats" })).data.tokens.input).to.equal(model.requestCount * 100);

      const next = model.scriptFor("Sum up a\nb\nc", "all seen");
      await pi.prompt(
        "/subagents batch 'my tasks.results.jsonl' --group 3 --prompt 'Sum up {{rows.input.name}}' --csv sum.csv",
      );
      await pi.event((event) => isFollowUp(event) && JSON.stringify(event).includes("sum.csv"));
      expect([next.requests.length, world.read("project/sum.csv").includes(",completed,all seen,")]).to.eql([1, true]);
    }),
  );
});
