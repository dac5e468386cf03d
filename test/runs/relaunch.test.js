import { appendFileSync } from "node:fs";
import { expect } from "chai";
import { inWorld, rejection } from "../support/hooks.js";
import { embed } from "../support/library.ts";
import { bash, echoTool, inOrder, never } from "../support/steps.ts";
import { withSharedWorkers } from "../support/warm-workers.js";
import { POOL_SETTINGS } from "../support/world.ts";

describe("continuing a run", () => {
  withSharedWorkers();
  for (const worker of ["thread", "process"]) {
    it(
      `carries its conversation, options and changes into a new ${worker} run`,
      inWorld(async (world, model) => {
        world.write(POOL_SETTINGS, { worker });
        const { manager, context } = await embed(world);
        const first = model.script(bash("echo one > one.txt"), never);
        const options = { worktree: "story", model: "mock/cheap", tools: ["!edit"], label: "teller" };
        const { id } = await manager.run({ prompt: first.prompt, ...options }, context);
        await first.request(1);
        expect((await rejection(manager.continue({ id, message: "x" }, context))).message).to.contain("still running");
        const stopped = await manager.stop({ id });
        appendFileSync(stopped.transcriptPath, '{"type":"mess');

        const second = model.script(inOrder({ status: 400 }, bash("cat one.txt; touch two.txt")), echoTool);
        const failed = await manager.continue({ id, message: second.prompt, mode: "foreground" }, context);
        const run = await manager.inspect({ id: (await manager.retry({ id: failed.id }, context)).id });
        expect(run).to.include({ value: "one\n", continues: id, label: "teller" });
        expect(run.changes.files).to.eql(["one.txt", "two.txt"]);
        const { users, tools, body } = second.requests.at(-1);
        expect(users.length).to.equal(2);
        expect(users[0]).to.contain(first.prompt);
        expect(tools).to.eql(["bash", "read", "write"]);
        expect(body.model).to.equal("cheap");
        expect(await manager.inspect({ id })).to.eql({ ...stopped, successor: failed.id });
        await manager.dispose();
      }),
    );
  }
});
