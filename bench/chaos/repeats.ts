import type { Script } from "../../test/support/model.ts";

export interface Repeats {
  inFlight: number;
  finished: number;
}

/** Counts the turns that were asked for again. One had finished if a later turn had been asked for. */
export function countRepeats(scripts: Script[]): Repeats {
  const repeats = { inFlight: 0, finished: 0 };
  for (const { requests } of scripts) {
    for (const [at, { turn }] of requests.entries()) {
      const before = requests[at - 1]?.turn ?? -1;
      if (turn <= before) repeats[turn === before ? "inFlight" : "finished"]++;
    }
  }
  return repeats;
}
