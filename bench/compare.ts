// The same work through the real Pi, for each kind of worker and for two peers.
// usage: npm run bench -- [--repeats 3] [--only launch,faults] [--contenders thread,process]
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { PACKAGE } from "../test/support/world.ts";
import { chartOf } from "./compare/chart.ts";
import { CONTENDERS, inArena, installPeers } from "./compare/contenders.ts";
import { type Survival, survive } from "./compare/fault-matrix.ts";
import { printFaults, printSpeed, type Samples, scoresOf } from "./compare/report.ts";
import * as workloads from "./compare/speed.ts";
import { CRASHES, HANGS } from "./support/faults.ts";
import { saveJson } from "./support/figures.ts";

const { values } = parseArgs({
  options: {
    repeats: { type: "string", default: "3" },
    only: { type: "string" },
    contenders: { type: "string" },
  },
});
const isChosen = (list: string | undefined, name: string): boolean => list?.split(",").includes(name) ?? true;
const contenders = CONTENDERS.filter(({ name }) => isChosen(values.contenders, name));
await installPeers();

const samples: Samples = {};
for (let repeat = 0; repeat < Number(values.repeats); repeat++) {
  for (const [name, workload] of Object.entries(workloads).filter(([name]) => isChosen(values.only, name))) {
    // The order turns round, so that no contender always follows the same one.
    for (const contender of repeat % 2 ? contenders.toReversed() : contenders) {
      const figures = await inArena(contender, workload);
      console.error(
        `${repeat + 1}. ${name}, ${contender.name}:`,
        Object.entries(figures)
          .map(([figure, value]) => `${figure} ${value.toFixed(1)}`)
          .join(", "),
      );
      const own = samples[contender.name] ?? {};
      for (const [figure, value] of Object.entries(figures)) own[figure] = [...(own[figure] ?? []), value];
      samples[contender.name] = own;
    }
  }
}
printSpeed(samples);

const faults: Record<string, Record<string, Survival>> = {};
for (const kind of isChosen(values.only, "faults") ? [...CRASHES, ...HANGS] : []) {
  faults[kind] = {};
  for (const contender of contenders)
    faults[kind][contender.name] = await inArena(contender, (arena) => survive(kind, arena));
  console.error(
    `${kind}:`,
    Object.values(faults[kind])
      .map(({ outcome }) => outcome)
      .join(", "),
  );
}
printFaults(faults);
saveJson("compare", { samples, scores: scoresOf(samples), faults });
writeFileSync(join(PACKAGE, ".cache/bench/compare.svg"), chartOf(samples));
