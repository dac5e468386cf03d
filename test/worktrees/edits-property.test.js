import { expect } from "chai";
import * as fc from "fast-check";
import { killedApply } from "../support/cli.ts";
import { withRepository } from "../support/repository.js";
import { storeRun } from "../support/stored-runs.ts";

const FILES = 3;
const SLOTS = 3;
const cell = fc.nat(FILES * SLOTS - 1);
const operation = fc.record({
  kind: fc.constantFrom("agent", "agent", "user", "insert", "apply", "apply", "kill", "discard"),
  cells: fc.uniqueArray(cell, { minLength: 1, maxLength: 3 }),
  pick: fc.nat(),
});

/** The model: a value in each cell. A file is its cells, in blocks that look alike, below the blocks that the user put in. */
function textOf({ cells, inserted }, file) {
  const block = (name, value) => `begin ${name}\na\nb\nc\nvalue ${value}\nd\ne\nf\nend\n`;
  const added = Array.from({ length: inserted[file] }, (_, n) => block(`added ${n}`, 0)).reverse();
  return [...added, ...cells.slice(file * SLOTS, (file + 1) * SLOTS).map((value, n) => block(n, value))].join("");
}

describe("random edits, applies, discards and kills", () => {
  let world;
  let manager;
  let context;
  withRepository((shared) => {
    ({ world, manager, context } = shared);
  });
  const stored = (command) => storeRun({ manager, context }, command);
  const files = Array.from({ length: FILES }, (_, file) => file);
  const onDisk = () => files.map((file) => world.read(`project/${file}.txt`));
  const texts = (state) => files.map((file) => textOf(state, file));

  it("lose and misplace no edit", async () => {
    const seen = { applied: 0, conflicts: 0, kills: 0 };
    const property = fc.asyncProperty(fc.array(operation, { minLength: 24, maxLength: 30 }), async (operations) => {
      let state = { cells: Array(FILES * SLOTS).fill(0), inserted: Array(FILES).fill(0) };
      const write = () => texts(state).map((text, file) => world.write(`project/${file}.txt`, text));
      const edited = (cells, value) => ({
        ...state,
        cells: state.cells.map((old, at) => (cells.includes(at) ? value : old)),
      });
      const runs = [];
      write();
      for (const [at, { kind, cells, pick }] of operations.entries()) {
        const run = runs[pick % runs.length];
        if (kind === "user" || kind === "insert") {
          if (kind === "user") state = edited(cells, at + 1);
          else state.inserted[pick % FILES]++;
          write();
        } else if (kind === "agent" || !run) {
          const script = cells.map(
            (n) => `sed -i '/^begin ${n % SLOTS}$/,/^end/s/^value.*/value ${at + 1}/' ${Math.floor(n / SLOTS)}.txt`,
          );
          runs.push({ id: (await stored(script.join(";"))).id, cells, value: at + 1, base: state.cells });
        } else if (kind === "discard") {
          await manager.discard({ id: runs.splice(runs.indexOf(run), 1)[0].id });
        } else if (run.cells.some((n) => state.cells[n] !== run.base[n])) {
          expect(await manager.apply({ id: run.id }).catch(({ message }) => message)).to.contain("conflict");
          seen.conflicts++;
        } else {
          const [before, after] = [texts(state), texts(edited(run.cells, run.value))];
          const isKilled = kind === "kill" && (await killedApply(world, run.id, pick % 2)).signal;
          for (const [file, text] of onDisk().entries()) expect(text).to.be.oneOf([before[file], after[file]]);
          if (isKilled || kind === "apply") await manager.apply({ id: run.id });
          seen[isKilled ? "kills" : "applied"]++;
          state = edited(runs.splice(runs.indexOf(run), 1)[0].cells, run.value);
        }
        expect(onDisk()).to.eql(texts(state));
      }
    });
    await fc.assert(property, { seed: 3, numRuns: 3, endOnFailure: true, includeErrorInReport: true });
    expect(Math.min(...Object.values(seen)), JSON.stringify(seen)).to.be.above(0);
  });
});
