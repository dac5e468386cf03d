import { expect } from "chai";
import { followTranscript } from "../../../lib/frontends/ui/sources/live-transcript.ts";
import { blocksText } from "../../../lib/frontends/ui/views/messages.ts";
import { inWorld } from "../../support/hooks.js";
import { embed } from "../../support/library.ts";
import { call, inOrder, latch } from "../../support/steps.ts";

describe("a transcript that is followed", () => {
  it(
    "keeps what it has read, until another attempt begins",
    inWorld(async (world, model) => {
      const { manager, context } = await embed(world);
      try {
        const failure = latch({ status: 500 });
        const firstTurn = { text: "First attempt.", ...call("read", { path: "README.md" }) };
        const script = model.script(inOrder(firstTurn, "Second attempt."), failure);
        const { id } = await manager.run({ prompt: script.prompt, retries: 1 }, context);
        const read = followTranscript(await manager.manager(), id, () => {});

        await script.request(1);
        const shown = blocksText(await read());
        expect(shown).to.contain("First attempt.").and.to.contain("A sample project.");
        expect(blocksText(await read())).to.equal(shown);

        failure.open();
        await manager.wait({ id });
        expect(blocksText(await read()))
          .to.contain("Second attempt.")
          .and.not.to.contain("First attempt.");
      } finally {
        await manager.dispose();
      }
    }),
  );
});
