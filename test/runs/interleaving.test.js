import { expect } from "chai";
import * as fc from "fast-check";
import { inWorld } from "../support/hooks.js";
import { embed } from "../support/library.ts";
import { call, fault, never } from "../support/steps.ts";
import { POOL_SETTINGS, SETTINGS } from "../support/world.ts";

const CONCURRENCY = 3;
const read = call("read", { path: "README.md" });
const BEHAVIOURS = {
  answers: { steps: ["done"] },
  works: { steps: [read, read, "done"] },
  errs: { steps: [read, { status: 500 }], retries: 1 },
  crashes: { steps: [fault("exit")] },
  timesOut: { steps: [never], timeoutMs: 50 },
  hangs: { steps: [never] },
};

const operation = fc.record({
  kind: fc.constantFrom("run", "run", "steer", "steer", "steer", "stop", "retry", "wait", "wait"),
  behaviour: fc.constantFrom(...Object.keys(BEHAVIOURS)),
  target: fc.nat(),
});

/** Starts the operations without waiting for one another, except where "wait" lets a run make progress. */
async function play(world, operations) {
  const endings = new Map();
  const runs = [];
  let progress = Promise.withResolvers();
  const { manager, context } = await embed(world, {
    getActiveTools: () => ["read", "fault"],
    onStatus(status) {
      if (status.state !== "running") endings.set(status.id, [...(endings.get(status.id) ?? []), status]);
      progress.resolve();
    },
  });
  const unsettled = () => runs.filter(({ id }) => !endings.has(id));
  const launch = async (start, run) => {
    const isFull = unsettled().length >= CONCURRENCY;
    const answer = await start().catch(
      (error) =>
        void expect(
          error.code === "AGENT_FAILED" && (isFull || !/concurrency/.test(error.message)),
          error.message,
        ).to.equal(true),
    );
    if (answer) runs.push({ script: run.script, behaviour: run.behaviour, id: answer.id, steers: [] });
    expect(unsettled().length).to.be.at.most(CONCURRENCY);
  };

  const stop = async (run) => {
    run.isStopping = true;
    run.stopped = (await manager.stop({ id: run.id })).state;
  };
  // Only a run that is ending may refuse, and one that hangs ends only when it is told to.
  const steer = (run, message) => {
    const mustAccept = run.behaviour === "hangs" && !run.isStopping && run.steers.length < 16;
    return manager.steer({ id: run.id, message }).then(
      () => run.steers.push(message),
      (error) => expect([mustAccept, error.message]).to.satisfy(([must, text]) => !must && /only a running/.test(text)),
    );
  };

  const pending = [];
  for (const [at, { kind, behaviour, target }] of operations.entries()) {
    const run = runs[target % runs.length];
    if (kind === "run" || !run) {
      const { steps, ...options } = BEHAVIOURS[behaviour];
      const script = world.model.script(...steps);
      await launch(() => manager.run({ prompt: script.prompt, ...options }, context), { script, behaviour });
    } else if (kind === "retry") await launch(() => manager.retry({ id: run.id }, context), run);
    else if (kind === "stop") pending.push(stop(run));
    else if (kind === "steer") pending.push(steer(run, `steer ${at}`));
    else if (unsettled().some((other) => other.behaviour !== "hangs")) {
      progress = Promise.withResolvers();
      await progress.promise;
    }
  }
  await Promise.all([manager.dispose(), ...pending]);
  return { runs, endings };
}

describe("interleaved runs, steers, stops, retries, timeouts, crashes and disposal", () => {
  for (const [worker, seed] of [
    ["thread", 7],
    ["process", 11],
  ]) {
    it(
      `end each ${worker} run once, leak no slot and lose no steer`,
      inWorld(async (world) => {
        world.install("faults.js");
        world.write(SETTINGS, { concurrency: CONCURRENCY });
        world.write(POOL_SETTINGS, { worker });
        const seen = { steers: 0, stops: 0 };
        const property = fc.asyncProperty(fc.array(operation, { minLength: 30, maxLength: 40 }), async (operations) => {
          const { runs, endings } = await play(world, operations);
          const { manager } = await embed(world);
          for (const { id, script, steers, stopped, behaviour } of runs) {
            seen.steers += steers.length;
            seen.stops += Number(stopped === "stopped");
            expect(endings.get(id)).to.have.length(1);
            const [ending] = endings.get(id);
            expect((await manager.inspect({ id })).state).to.equal(ending.state);
            if (stopped) expect(stopped).to.equal(behaviour === "hangs" ? "stopped" : ending.state);
            const heard = script.requests.flatMap(({ users }) => users);
            expect([...heard, ...(ending.undelivered ?? [])]).to.include.members(steers);
            if (ending.state === "completed") expect(ending).not.to.have.property("undelivered");
          }
          await manager.dispose();
        });
        await fc.assert(property, { seed, numRuns: 4, endOnFailure: true, includeErrorInReport: true });
        expect(Math.min(seen.steers, seen.stops)).to.be.above(0);
      }),
    );
  }
});

describe("steering a run as it is launched", () => {
  it(
    "reaches the model, in whichever tick the run is given to a warm worker",
    inWorld(async (world, model) => {
      const messages = Array.from({ length: 16 }, (_, tick) => `steer ${tick}`);
      const launched = Promise.withResolvers();
      const steerInEachTick = async (id) => {
        const sent = [];
        for (const message of messages) {
          sent.push(manager.steer({ id, message }));
          await Promise.resolve();
        }
        await Promise.all(sent);
      };
      let isWaiting = false;
      const { manager, context } = await embed(world, {
        onStatus({ id }) {
          if (isWaiting) launched.resolve(steerInEachTick(id));
          isWaiting = false;
        },
      });
      try {
        await manager.run({ prompt: "Warm a worker.", mode: "foreground" }, context);
        isWaiting = true;
        const script = model.script("done");
        const run = await manager.run({ prompt: script.prompt, mode: "foreground" }, context);
        await launched.promise;
        expect(script.requests.at(-1).users.slice(1)).to.eql(messages);
        expect(run.state, run.error?.message).to.equal("completed");
      } finally {
        await manager.dispose();
      }
    }),
  );
});
