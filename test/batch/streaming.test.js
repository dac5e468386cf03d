import { expect } from "chai";
import { rejection } from "../support/hooks.js";
import { embed } from "../support/library.ts";
import { withSharedWorkers } from "../support/warm-workers.js";
import { World } from "../support/world.ts";

describe("a batch on a source that has not ended", () => {
  let world;
  let batch;
  let manager;
  withSharedWorkers();
  before(async () => {
    world = await World.create();
    const embedded = await embed(world);
    ({ manager } = embedded);
    batch = (tasks, options) =>
      manager.batch(tasks, { streaming: true, runsPerWorker: 8, ...options }, embedded.context);
  });
  after(async () => {
    await manager.dispose();
    await world.close();
  });
  const task = (...steps) => ({ prompt: world.model.script(...steps).prompt });

  it("overlaps the stage before it, and both resume", async () => {
    const second = world.model.scriptFor("Check quick", "checked");
    const tasks = [task(() => second.request().then(() => "slow")), task("quick")];
    async function* checks() {
      for await (const { value } of batch(tasks, { name: "first", streaming: false }))
        yield { prompt: `Check ${value}` };
    }
    const invocation = async () =>
      (await Array.fromAsync(batch(checks(), { name: "second" }))).map(
        ({ input, value }) => `${input.prompt}: ${value}`,
      );
    const expected = ["Check quick: checked", "Check slow: ok"];
    expect(await invocation()).to.have.members(expected);
    expect(await invocation()).to.have.members(expected);
    expect(world.model.requestCount).to.equal(4);
  });

  it("takes from the source only what it has room for, and closes it when the loop is left", async () => {
    const closed = Promise.withResolvers();
    let taken = 0;
    function* endless() {
      try {
        for (;;) yield { prompt: `Task ${++taken}` };
      } finally {
        closed.resolve();
      }
    }
    for await (const _ of batch(endless(), { concurrency: 2 })) break;
    await closed.promise;
    expect(taken).to.be.at.most(2);
  });

  it("finishes what it has begun before it throws for a bad task, where the default begins nothing", async () => {
    const tasks = [task("paid"), { prompt: "" }, task("never")];
    const before = world.model.requestCount;
    expect((await rejection(batch(tasks, { streaming: undefined }).next())).message).to.contain("Nothing was run");
    const results = batch(tasks);
    expect((await results.next()).value).to.include({ value: "paid", position: 1 });
    expect((await rejection(results.next())).message).to.match(/task 2: .*\nNo later task was run/);
    expect(world.model.requestCount - before).to.equal(1);
  });

  it("can be cancelled while the source is silent", async () => {
    const controller = new AbortController();
    async function* silent() {
      yield task("only");
      await new Promise(() => {});
    }
    const results = batch(silent(), { signal: controller.signal });
    await results.next();
    const next = results.next();
    controller.abort();
    expect((await rejection(next)).code).to.equal("CANCELLED");
  });
});
