// Seeded sequences of applies, undos, the user's own work and kills, each compared with a model of the files.
import { playSeed } from "../../test/support/transactions/play.ts";
import { Stage } from "../../test/support/transactions/stage.ts";
import { printTable, spread } from "../support/figures.ts";

/** Prints each sequence that departs from the model, and resolves to their number. */
export async function playSequences(count: number, firstSeed: number): Promise<number> {
  if (count === 0) return 0;
  const stage = await Stage.create();
  const seen = new Map<string, number>();
  const times: number[] = [];
  let broken = 0;
  try {
    for (let seed = firstSeed; seed < firstSeed + count; seed++) {
      const start = performance.now();
      const { violation, events } = await playSeed(stage, seed);
      times.push(performance.now() - start);
      for (const event of events) seen.set(event, (seen.get(event) ?? 0) + 1);
      if (!violation) continue;
      console.error(violation);
      broken++;
    }
  } finally {
    await stage.world.close();
  }
  printTable(
    `${count} sequences from seed ${firstSeed}, of ${spread(times)} ms each. ${broken} departed from the model.`,
    [["Outcome", "Count"], ...[...seen].sort(([a], [b]) => a.localeCompare(b))],
  );
  return broken;
}
