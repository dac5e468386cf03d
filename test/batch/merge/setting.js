import { existsSync } from "node:fs";
import { expect } from "chai";
import { cli, jsonLines, resultsIn } from "../../support/cli.ts";
import { withRepository } from "../../support/repository.js";
import { bash } from "../../support/steps.ts";
import { storeRuns } from "../../support/stored-runs.ts";

/** Every name in uses/ must be in the file `names`. So a rename and a new use of the old name each pass alone. */
export const VERIFY =
  'echo >> "$HOME/tests"; for f in uses/*; do grep -qx "$(cat $f)" names || { echo "unknown name in $f"; exit 1; }; done';
export const RENAME = "echo sum > names; for f in uses/*; do echo sum > $f; done";

/** A manager and a project for a suite. */
export function withTasks() {
  const t = {};
  withRepository((shared) => Object.assign(t, shared));
  beforeEach(() => {
    for (const [path, text] of Object.entries({ names: "total\n", "uses/a": "total\n", log: "# Log\n", limit: "10\n" }))
      t.world.write(`project/${path}`, text);
    t.world.commit();
  });
  let batches = 0;
  return Object.assign(t, {
    /** Makes a run of each command without a model. Use `batch` to repair or continue one, or for a batch's records. */
    async stored(commands, { verify } = { verify: VERIFY }) {
      const runs = await storeRuns(t, commands, { verify });
      t.world.write("out.jsonl", jsonLines(runs.map(({ id }, key) => ({ key, id }))));
      t.world.write("tests", "");
      return runs.map(({ id }) => id);
    },
    /** Runs a real batch. A task is a command, or a list: its command, and then one for each repair. */
    async batch(tasks, options = { verify: VERIFY }) {
      t.scripts = tasks.map((task) =>
        t.world.model.script(
          ...[task].flat().flatMap((step) => [typeof step === "string" ? bash(step) : step, "Done."]),
        ),
      );
      const given = t.scripts.map(({ prompt }, key) => ({ key, prompt, worktree: "work" }));
      // Each task that runs at once costs a worker and a worktree.
      const settings = { name: `${batches++}`, concurrency: 2, ...options };
      const results = await Array.fromAsync(t.manager.batch(given, settings, t.context));
      expect(results.flatMap(({ error }) => error ?? [])).to.eql([]);
      t.world.write("out.jsonl", jsonLines(results));
      t.world.write("tests", "");
      return resultsIn(t.world.read("out.jsonl")).map(({ id }) => id);
    },
    apply: async (ids, options) => t.manager.apply({ ids, ...options }, t.context),
    cli: (command, ...flags) => cli(t.world, [command, "--from", "../out.jsonl", ...flags]),
    read: (path) => existsSync(t.world.path("project", path)) && t.world.read("project", path),
    testRuns: () => t.world.read("tests").length,
  });
}

export const outcomesOf = (resolved) => resolved.map(({ outcome }) => outcome);
