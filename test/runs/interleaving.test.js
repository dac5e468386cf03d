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
    const answer = await start().catch((error) => {
      expect(error.code, error.stack).to.equal("AGENT_FAILED");
      if (!isFull) expect(error.message).not.to.match(/concurrency/);
    });
    if (answer) runs.push({ script: run.script, behaviour: run.behaviour, id: answer.id, steers: [] });
    expect(unsettled().length, "unsettled runs").to.be.at.most(CONCURRENCY);
  };

  const stop = async (run) => {
    run.isStopping = true;
    run.stopped = (await manager.stop({ id: run.id })).state;
  };
  // Only a run that is ending may refuse, and one that hangs ends only when it is told to: by a stop, or by a disposal
  // that overtakes the steer.
  let isDisposing = false;
  const steer = async (run, message) => {
    const mustAccept = run.behaviour === "hangs" && !run.isStopping && run.steers.length < 16;
    try {
      await manager.steer({ id: run.id, message });
      run.steers.push(message);
    } catch (error) {
      if (mustAccept && !isDisposing) throw new Error(`A hanging run refused "${message}": ${error.stack}`);
      expect(error.message, `"${message}" to a run that ${run.behaviour}`).to.match(/only a running/);
    }
  };

  const pending = [];
  const failures = [];
  // Left unhandled until the end, a rejection would fail the test without the operations that led to it.
  const begin = (work) => pending.push(work.catch((error) => failures.push(error)));
  try {
    for (const [at, { kind, behaviour, target }] of operations.entries()) {
      const run = runs[target % runs.length];
      if (kind === "run" || !run) {
        const { steps, ...options } = BEHAVIOURS[behaviour];
        const script = world.model.script(...steps);
        await launch(() => manager.run({ prompt: script.prompt, ...options }, context), { script, behaviour });
      } else if (kind === "retry") await launch(() => manager.retry({ id: run.id }, context), run);
      else if (kind === "stop") begin(stop(run));
      else if (kind === "steer") begin(steer(run, `steer ${at}`));
      else if (unsettled().some((other) => other.behaviour !== "hangs")) {
        progress = Promise.withResolvers();
        await progress.promise;
      }
    }
  } finally {
    isDisposing = true;
    await Promise.all([manager.dispose(), ...pending]);
  }
  if (failures.length > 0) throw failures[0];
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
            const about = `a run that ${behaviour}, with the endings ${JSON.stringify(endings.get(id))}`;
            expect(endings.get(id), about).to.have.length(1);
            const [ending] = endings.get(id);
            expect((await manager.inspect({ id })).state, about).to.equal(ending.state);
            if (stopped) expect(stopped, about).to.equal(behaviour === "hangs" ? "stopped" : ending.state);
            const heard = script.requests.flatMap(({ users }) => users);
            expect([...heard, ...(ending.undelivered ?? [])], about).to.include.members(steers);
            if (ending.state === "completed") expect(ending, about).not.to.have.property("undelivered");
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
