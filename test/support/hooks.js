import { World } from "./world.ts";

/** One world and one Pi for a whole suite, since starting Pi is most of a short test's time. */
export function sharedPi(prepare = () => {}) {
  const shared = {};
  before(async () => {
    shared.world = await World.create();
    shared.model = shared.world.model;
    shared.pi = await shared.world.startPi((await prepare(shared.world)) ?? {});
  });
  after(() => shared.world.close());
  return shared;
}

/** A test with a world of its own. */
export function inWorld(body) {
  return async () => {
    const world = await World.create();
    try {
      await body(world, world.model);
    } finally {
      await world.close();
    }
  };
}

export async function rejection(promise) {
  const outcome = await promise.then(
    (value) => ({ value }),
    (error) => ({ error }),
  );
  if (!outcome.error) throw new Error(`Expected a rejection, and got ${JSON.stringify(outcome.value)}`);
  return outcome.error;
}
