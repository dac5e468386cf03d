import { existsSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { expect } from "chai";
import * as library from "../../../lib/index.ts";
import { inWorld, rejection } from "../../support/hooks.js";
import { embed } from "../../support/library.ts";
import { latch, never } from "../../support/steps.ts";
import { PACKAGE } from "../../support/world.ts";

describe("the host API", () => {
  it("exports only what it promises", () => {
    expect(Object.keys(library)).to.have.members([
      "default",
      "createSubagentManager",
      "createSubagentTools",
      "registerSubagentAction",
    ]);
  });

  it(
    "uses its dependencies, and returns values whole",
    inWorld(async (world, model) => {
      const states = new Set();
      const notified = Promise.withResolvers();
      const { manager, context } = await embed(world, {
        storageDir: world.path("elsewhere"),
        getActiveTools: () => ["read", "grep"],
        notify: notified.resolve,
        onStatus({ state }) {
          states.add(state);
          throw new Error("A callback that throws harms nothing.");
        },
      });
      const script = model.script("x".repeat(100_000));
      const { id } = await manager.run({ prompt: script.prompt }, context);
      expect(await notified.promise).to.include({ id, state: "completed" });
      expect((await manager.inspect({ id }, context)).value).to.have.length(100_000);
      expect(script.requests[0].tools).to.eql(["grep", "read"]);
      expect([...states]).to.eql(["running", "completed"]);
      expect(existsSync(world.path("elsewhere", id, "result.json"))).to.equal(true);
      expect((await rejection(manager.inspect({ id: "none" }, context))).code).to.equal("RUN_NOT_FOUND");
      await manager.dispose();
    }),
  );

  it(
    "disposes once: stops runs, waits for notifications, and then refuses",
    inWorld(async (world, model) => {
      const order = [];
      const sending = Promise.withResolvers();
      const sent = latch("sent");
      const notify = async () => {
        sending.resolve();
        order.push(await sent());
      };
      const { manager, context } = await embed(world, { notify });
      await manager.run({ prompt: model.script("quick").prompt }, context);
      await sending.promise;
      const slow = model.script(never);
      const waiting = manager.run({ prompt: slow.prompt, mode: "foreground" }, context);
      await slow.request();
      const disposed = Promise.all([manager.dispose(), manager.dispose()]).then(() => order.push("disposed"));
      const answer = await waiting;
      expect(answer).to.eql({ id: answer.id, state: "stopped" });
      sent.open();
      await disposed;
      expect(order).to.eql(["sent", "disposed"]);
      expect((await rejection(manager.run({ prompt: "x" }, context))).code).to.equal("CANCELLED");
    }),
  );

  it(
    "serves the tools from a host's manager, in the real Pi",
    inWorld(async (world, model) => {
      const host = `import extension, { createSubagentManager } from "${pathToFileURL(`${PACKAGE}/dist/index.js`)}";
      export default (pi) => extension(pi, { manager: createSubagentManager({ storageDir: "${world.path("hosted")}" }) });`;
      const pi = await world.startPi({ extension: world.write("host.ts", host) });
      const script = model.script("from the host");
      const { id } = await pi.foreground(script);
      expect(JSON.parse(world.read("hosted", id, "result.json"))).to.equal("from the host");
      expect(script.requests[0].tools).to.eql(["bash", "edit", "read", "write"]);
    }),
  );
});
