import { readdirSync } from "node:fs";
import { expect } from "chai";
import { execa } from "execa";
import * as fc from "fast-check";
import { RENAME, VERIFY, withTasks } from "./setting.js";

const TASKS = 6;
/** Each task also makes a file of its own, which shows whether it is applied. */
const KINDS = {
  alone: () => ["true"],
  log: (n) => [`echo task ${n} >> log`, "sed -i '/^[<|=>]/d' log"],
  limit: (n) => [`echo ${20 + n} > limit`, `echo ${20 + n} > limit`],
  use: (n) => [`cat names > uses/${n}`, `cat names > uses/${n}`],
  rename: () => [RENAME, RENAME],
};
const operation = fc.record({
  kind: fc.constantFrom("apply", "apply", "repair", "undo", "user"),
  chosen: fc.subarray([...Array(TASKS).keys()], { minLength: 2 }),
});

describe("random applies, repairs, undos and edits", () => {
  const t = withTasks();

  it("write only trees that pass, each task whole or not at all, and keep the user's lines", async () => {
    const seen = new Set();
    const kinds = fc.shuffledSubarray(["rename", "use", "log", "log", "limit", "limit", "alone"], {
      minLength: TASKS,
      maxLength: TASKS,
    });
    const property = fc.asyncProperty(
      kinds,
      fc.array(operation, { minLength: 7, maxLength: 7 }),
      async (kinds, operations) => {
        t.world.git("reset", "--hard", "--quiet");
        t.world.git("clean", "-fdq");
        const tasks = kinds
          .map((kind, n) => [kind, n])
          .map(([kind, n]) => [`${KINDS[kind](n)[0]}; touch made-${n}`, ...Array(8).fill(KINDS[kind](n).at(-1))]);
        const ids = await t.batch(tasks);
        const [applied, usersLines] = [new Set(), []];
        const passes = async () =>
          !(await execa("sh", ["-c", VERIFY], { cwd: t.world.cwd, env: t.world.env, reject: false })).failed;

        for (const [at, { kind, chosen }] of operations.entries()) {
          const [some, requests, passedBefore] = [
            chosen.map((n) => ids[n]),
            t.world.model.requestCount,
            await passes(),
          ];
          if (kind === "user") t.world.write("project/log", `${t.read("log")}user ${usersLines.push(at)}\n`);
          // An undo is not tested, so it may leave the files failing, and then an apply may be refused as a whole.
          const unlessBroken = (error) => (passedBefore ? Promise.reject(error) : []);
          const outcomes =
            kind === "user"
              ? []
              : kind === "undo"
                ? await t.manager.undo({ ids: some })
                : await t.apply(some, { repair: kind === "repair" }).catch(unlessBroken);
          for (const { id, outcome, ...notes } of outcomes) {
            if (outcome === "applied") applied.add(ids.indexOf(id));
            if (outcome === "undone") applied.delete(ids.indexOf(id));
            for (const name of [outcome, ...Object.keys(notes).filter((key) => notes[key])]) seen.add(name);
          }
          if (outcomes.some(({ outcome }) => outcome === "applied")) expect(await passes()).to.equal(true);
          if (kind !== "repair") expect(t.world.model.requestCount).to.equal(requests);
          expect(readdirSync(t.world.cwd).filter((name) => name.startsWith("made-"))).to.have.members(
            [...applied].map((n) => `made-${n}`),
          );
          const logged = [...applied].filter((n) => kinds[n] === "log").map((n) => `task ${n}`);
          expect(t.read("log").trim().split("\n")).to.have.members([
            "# Log",
            ...logged,
            ...usersLines.map((_, n) => `user ${n + 1}`),
          ]);
          expect(t.read("limit")).to.match(/^\d+\n$/);
        }
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 3, endOnFailure: true, includeErrorInReport: true });
    expect([...seen]).to.include.members(["undone", "joined", "repairedBy", "conflicts", "output"]);
  });
});
