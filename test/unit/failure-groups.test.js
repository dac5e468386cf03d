import { expect } from "chai";
import { groupFailures } from "../../lib/batch/report/analyse.ts";
import { reasonOf } from "../../lib/batch/report/reason.ts";
import { endings } from "../../lib/shared/endings.ts";
import { migrateRecord } from "../../lib/store/database/migrate.ts";
import { commandResult } from "../../lib/system/sandbox/command-result.ts";

function groupsOf(...failures) {
  const tasks = failures.map(({ error, cause }, key) => ({
    key,
    id: `run-${key}`,
    isStored: true,
    label: "",
    files: [],
    error,
    cause,
    reason: reasonOf({ error, cause }),
  }));
  return groupFailures(tasks, { invocation: { cwd: "/w", words: ["subagents", "batch", "tasks.jsonl"] } });
}
const printing = (output) => endings.unverified("npm test", "exited with code 1", 0, output);

describe("a report's failure groups", () => {
  const outputs = {
    "Cannot find package": (name) =>
      `> node --test\n  throw new ERR_MODULE_NOT_FOUND(name);\nError [ERR_MODULE_NOT_FOUND]: Cannot find package 'pad' imported from /w/${name}/${name}.mjs\n    at resolve (node:x:1:2)\n✖ ${name} (3ms)\nℹ fail 1\nℹ duration_ms 81.2`,
    "no-unused-vars": (name) =>
      `/w/${name}.js\n  3:7  error  '${name}' is never used  no-unused-vars\n\n✖ 1 problem (1 error, 0 warnings)`,
    "no-var": (name) => `/w/${name}.js\n  1:1  error  Unexpected var  no-var\n\n✖ 1 problem (1 error, 0 warnings)`,
    TS2304: (name) => `src/${name}.ts(3,1): error TS2304: Cannot find name '${name}'.\nFound 1 error.`,
    F401: (name) => `${name}.py:1:8: F401 \`${name}\` imported but unused\nFound 1 error.`,
    "Use const": (name) => `src/${name}.js: Use const instead of var.\nDone in 0.3s`,
    "No module named": (name) =>
      `Traceback (most recent call last):\n  File "${name}.py", line 1\nModuleNotFoundError: No module named 'yaml'`,
    "exited with code 1": () => "",
  };

  it("are one for each cause, whatever the file, and show the line that says it", () => {
    const groups = groupsOf(
      ...Object.values(outputs).flatMap((output) => ["cart", "till"].map((name) => printing(output(name)))),
    );
    expect(groups.map(({ keys }) => keys.length)).to.eql(Object.keys(outputs).map(() => 2));
    for (const [at, words] of Object.keys(outputs).entries()) expect(groups[at].reason).to.contain(words);
  });

  it("put changes outside the scope together by their cause, which an old record gets when it is read", () => {
    const outside = (file) => endings.outOfScope(`Scope: src/**\nOutside it:\n${file}`, 2);
    const old = migrateRecord({ error: outside("Makefile").error, progress: { state: { tools: [] } } });
    const groups = groupsOf(outside("LICENSE"), old);
    expect(groups.map(({ reason, keys }) => ({ reason, keys }))).to.eql([
      { reason: "It changed files outside its scope: LICENSE", keys: [0, 1] },
    ]);
  });

  it("tell the cap on tokens from that on cost in an old record", () => {
    const stored = { ...endings.capReached("token"), cause: "costCap", progress: { state: { tools: [] } } };
    expect(migrateRecord(stored).cause).to.equal("tokenCap");
  });

  // A pruned run leaves only its message, so the next two fail if that is reworded and the report is not.
  it("blame a verify command's time limit, and not the last thing that it printed", () => {
    const { trouble, output } = commandResult({ type: "timedOut", timeoutMs: 500 }, "Error: still retrying", {});
    const [{ reason }] = groupsOf(endings.unverified("npm test", trouble, 0, output));
    expect(reason).to.equal(`The verify command ${trouble}.`);
  });

  it("offer four times the longest limit that an attempt passed", () => {
    const [{ next }] = groupsOf(endings.timedOut(20_000), endings.timedOut(90_000));
    expect(next).to.contain("--timeout-ms 360000 ");
  });

  it("keep statuses and packages apart", () => {
    const refused = ["404 Went wrong", "500 Went wrong", "502 Went wrong"].map((text) => endings.providerFailed(text));
    const missing = ["pad", "trim"].map((name) => printing(`Error: Cannot find package '${name}'`));
    expect(groupsOf(...refused, ...missing)).to.have.length(5);
  });
});
