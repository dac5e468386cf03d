import { once } from "node:events";
import { availableParallelism } from "node:os";
import { expect } from "chai";
import { findSdk, installationOf } from "../../../lib/pi/installation.ts";
import { Pool } from "../../../lib/system/pool/pool.ts";
import { rejection } from "../../support/hooks.js";
import { eventually } from "../../support/processes.ts";

describe("the pool's scheduler", () => {
  let pool;
  const acquire = (demand = {}, signal = new AbortController().signal) =>
    pool.acquire({ runsPerWorker: 1, memoryLimitMb: 1024, idleWorkerMs: 60_000, ...demand }, signal);
  const workersOf = (leases) => new Set(leases.map(({ worker }) => worker));
  beforeEach(async () => {
    pool = new Pool("thread", installationOf(await findSdk(), {}).workerModules);
  });
  afterEach(() => pool.close());

  it("gives a freed worker to the first run that waits, ahead of one that boots", async () => {
    const first = await acquire();
    const [second, third] = [acquire(), acquire()];
    await first.release(true);
    expect((await second).worker).to.equal(first.worker);
    expect((await third).worker).not.to.equal(first.worker);
  });

  it("boots the rest of a fan-out's workers once its runs have ended, and no sooner", async () => {
    const held = await acquire();
    const runs = Math.min(availableParallelism() + 1, 14);
    const freed = await acquire();
    const short = Array.from({ length: runs }, () => acquire().then((lease) => lease.release(true)));
    await Promise.all([freed.release(true), ...short]);
    expect(pool.size).to.equal(2 + Math.min(runs, availableParallelism()));
    await held.release(true);
    await eventually(() => pool.size === 2 + runs);
  });

  it("replaces no retired worker until a run needs one", async () => {
    await (await acquire()).release(false);
    pool.expect(0, { runsPerWorker: 1, idleWorkerMs: 60_000 });
    expect(pool.size).to.equal(0);
  });

  it("fills a shared worker before it takes another, and keeps a lone run out of both", async () => {
    const shared = await Promise.all([1, 2, 3, 4].map(() => acquire({ runsPerWorker: 3 })));
    expect([workersOf(shared.slice(0, 3)).size, workersOf(shared).size]).to.eql([1, 2]);
    expect(workersOf(shared).has((await acquire()).worker)).to.equal(false);
  });

  it("gives a soiled worker no new run, and retires it after its last", async () => {
    const [soiled, neighbour] = await Promise.all([1, 2].map(() => acquire({ runsPerWorker: 3 })));
    await soiled.release(false);
    expect((await acquire({ runsPerWorker: 3 })).worker).not.to.equal(soiled.worker);
    expect(neighbour.worker.died.aborted).to.equal(false);
    await neighbour.release(true);
    expect(neighbour.worker.died.reason).to.equal("was retired");
  });

  it("never lends a worker that died while idle, and retires one that stays idle", async () => {
    const first = await acquire();
    await first.release(true);
    first.worker.kill("was unlucky");
    const second = await acquire({ idleWorkerMs: 1 });
    expect(second.worker).not.to.equal(first.worker);
    await Promise.all([once(second.worker.died, "abort"), second.release(true)]);
    expect(second.worker.died.reason).to.equal("was retired");
  });

  it("does not take its own pause for a worker's silence", async () => {
    const { worker } = await acquire();
    const answered = worker.answersWithin(1);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
    expect(await answered).to.equal(true);
  });

  it("lets a run stop waiting, and passes its worker on", async () => {
    const first = await acquire();
    const controller = new AbortController();
    const [impatient, patient] = [acquire({}, controller.signal), acquire()];
    controller.abort();
    await first.release(true);
    expect([await impatient, (await patient).worker]).to.eql([undefined, first.worker]);
  });

  it("refuses each waiting run when no worker can boot", async () => {
    pool = new Pool("thread", ["file:///no/such/pi.js"]);
    for (const error of await Promise.all([1, 2, 3].map(() => rejection(acquire()))))
      expect(error.message).to.match(/^WORKER_CRASHED: .*could not import Pi/);
  });
});
