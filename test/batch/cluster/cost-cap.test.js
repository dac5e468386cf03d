import { randomUUID } from "node:crypto";
import { expect } from "chai";
import { EMPTY_ACCOUNT } from "../../../lib/batch/budget/spending.ts";
import { RedisSpending } from "../../../lib/batch/cluster/redis/spending.ts";
import { itKeepsToTheCap } from "../../support/cost-cap.js";
import { Cluster } from "../../support/queue.ts";
import { World } from "../../support/world.ts";

describe("a cost cap that three nodes share", () => {
  let cluster;
  before(async () => {
    cluster = await Cluster.start(await World.create());
  });
  after(() => cluster.close().then(() => cluster.world.close()));

  async function newStores() {
    const name = randomUUID();
    await cluster.redis.hset(`${name}:batch`, "cost", 0);
    const queue = { key: (part) => `${name}:${part}`, server: cluster };
    return [1, 2, 3].map(() => Object.assign(new RedisSpending(queue), { pollMs: 2 }));
  }

  // Each node favours its own oldest task, so more tasks are under way when the cap is reached.
  itKeepsToTheCap(newStores, { numRuns: 20, leastFinished: 3 });

  it("counts an account once however often it is sent, and bills a dead node's request once", async () => {
    const [dead, other] = await newStores();
    const account = { ...EMPTY_ACCOUNT, cost: 1, likelyCost: 0.5, reserved: 0.25, inFlight: 1, begun: 1 };
    for (const _time of [1, 2]) await dead.open("dead")(account);
    for (const _time of [1, 2]) await other.release("dead");
    expect(await other.open("other")(EMPTY_ACCOUNT)).to.eql({ ...EMPTY_ACCOUNT, cost: 1.5, isPaused: false });
  });
});
