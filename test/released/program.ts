// A program against the API of the first release. It must compile and run, unchanged, against every later one.
import assert from "node:assert/strict";
import extension, {
  type BatchOptions,
  type BatchResult,
  type BatchTask,
  createSubagentManager,
  createSubagentTools,
  type RunAnswer,
  type RunDetail,
  type RunStatus,
  type RunSummary,
  registerSubagentAction,
  type SubagentAction,
  type SubagentContext,
  type SubagentDependencies,
  type SubagentManager,
  type SubagentRunRequest,
  type Subagents,
} from "../../lib/index.ts";

const states: RunStatus["state"][] = [];
const dependencies: SubagentDependencies = {
  agentDir: process.env.PI_CODING_AGENT_DIR,
  storageDir: "../elsewhere",
  cwd: ".",
  trusted: true,
  getActiveTools: () => ["read", "bash"],
  notify: async () => {},
  onStatus: ({ state }, { prompt }) => void (prompt && states.push(state)),
};
const subagents: Subagents = createSubagentManager(dependencies);
const context: SubagentContext = { toolCallId: "call", signal: new AbortController().signal, onUpdate: () => {} };
const request: SubagentRunRequest = {
  prompt: "Edit.",
  mode: "foreground",
  label: "every option",
  role: "developer",
  model: "mock/main:low",
  tools: ["*"],
  skills: ["!*"],
  extensions: ["!*"],
  contextFiles: ["cwd"],
  worktree: "edit",
  retries: 1,
  timeoutMs: null,
};

const edited: RunAnswer = await subagents.run(request, context);
assert.deepEqual([edited.state, edited.value, edited.changes?.files], ["completed", "Edited.", ["made"]]);
assert.deepEqual([states[0], states.at(-1)], ["running", "completed"]);
const applied: RunDetail = await subagents.apply({ id: edited.id });
assert.equal(applied.changes?.applied, true);
assert.equal((await subagents.discard({ id: edited.id })).changes, undefined);
assert.equal((await subagents.continue({ id: edited.id, message: "More.", mode: "foreground" })).state, "completed");

const { id } = await subagents.run({ prompt: "Hang." });
assert.deepEqual(await subagents.steer({ id, message: "Hurry." }), { id, accepted: true });
assert.equal((await subagents.stop({ id })).state, "stopped");
assert.equal((await subagents.inspect({ id: (await subagents.retry({ id })).id })).retryOf, id);
const listed: RunSummary[] = await subagents.inspect({});
assert.equal(listed.length, 4);
await assert.rejects(subagents.inspect({ id: "none" }), { code: "RUN_NOT_FOUND" });
await assert.rejects(subagents.run({ prompt: " " }), { code: "INVALID_METADATA" });
await assert.rejects(subagents.run({ prompt: "x", role: "none" }), { code: "UNKNOWN_AGENT_TYPE" });

const tasks: BatchTask[] = [{ key: "one", prompt: "Answer." }];
const options: BatchOptions = {
  name: "b",
  concurrency: 2,
  runsPerWorker: 2,
  maxCostUsd: 1,
  retryFailed: true,
  fresh: true,
};
const results: BatchResult[] = [];
for await (const result of subagents.batch(tasks, options, context)) results.push(result);
assert.deepEqual(
  results.map(({ key, value, accounting }) => [key, value, accounting.input]),
  [["one", "ok", 100]],
);

// A host's own manager needs only these six.
const { run, inspect, steer, stop, retry, dispose } = subagents;
const own: SubagentManager = { run, inspect, steer, stop, retry, dispose };
assert.equal(createSubagentTools(own).length, 5);
const action: SubagentAction = { label: "Nothing", visible: ({ changes }) => !!changes, run: () => {} };
export default (pi: Parameters<typeof extension>[0]): (() => void) => {
  extension(pi, { manager: own });
  return registerSubagentAction(pi, action);
};
await subagents.dispose();
