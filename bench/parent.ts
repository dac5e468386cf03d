// What delegating costs the parent's model, under each tool's default settings. These are counts, not times.
// usage: npm run bench:parent
import { createRequire } from "node:module";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Call, type Reply, type Request, textOf } from "../test/support/model.ts";
import { latch } from "../test/support/steps.ts";
import { POOL_SETTINGS } from "../test/support/world.ts";
import {
  type Arena,
  type Contender,
  IN_PROCESS_PEER,
  inArena,
  installPeers,
  PEERS,
  PROCESS_PEER,
  THREAD,
} from "./compare/contenders.ts";
import { printTable, saveJson } from "./support/figures.ts";

const REVIEWERS = 3;
const BETWEEN_ANSWERS_MS = 7000;
/** A follow-up that comes this long after the parent has every answer is still counted. */
const LAST_FOLLOW_UP_MS = 5000;
const RUN_ID = /\b[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{3}[0-9a-f-]*/;

interface Tool extends Contender {
  fetch(id: string): Call;
}

const OURS: Tool = {
  ...THREAD,
  name: "ours",
  configure() {},
  launch: (prompt) => ["subagents_run", { role: "reviewer", prompt }],
  fetch: (id) => ["subagents_inspect", { id }],
};
const TOOLS: Tool[] = [
  OURS,
  { ...OURS, name: "ours, followUpChars", configure: (world) => world.write(POOL_SETTINGS, { followUpChars: 4000 }) },
  { ...IN_PROCESS_PEER, configure() {}, fetch: (id) => ["get_subagent_result", { agent_id: id }] },
  {
    ...PROCESS_PEER,
    configure() {},
    launch: (task) => ["subagent", { agent: "reviewer", task, async: true }],
    fetch: (id) => ["subagent", { action: "status", id }],
  },
];

await installPeers();
const { countTokens }: { countTokens(text: string): number } = createRequire(join(PEERS, "package.json"))(
  "gpt-tokenizer/encoding/o200k_base",
);

const results: Record<string, { tokens: number; shortTurns: number; longTurns: number }> = {};
for (const tool of TOOLS) {
  results[tool.name] = await inArena(tool, async (arena) => ({
    tokens: (await promptTokens(arena, tool.extension)) - (await promptTokens(arena, null)),
    shortTurns: await parentTurns(arena, tool, 100),
    longTurns: await parentTurns(arena, tool, 2000),
  }));
  console.error(tool.name, results[tool.name]);
}
const figures = Object.values(results);
printTable("What the parent pays", [
  ["Measure", ...Object.keys(results)],
  ["Tokens added to each request", ...figures.map(({ tokens }) => tokens)],
  ["Turns for three reviewers, short answers", ...figures.map(({ shortTurns }) => shortTurns)],
  ["The same, long answers", ...figures.map(({ longTurns }) => longTurns)],
]);
saveJson("parent", { results });

/** The tokens in the messages and tool definitions of a conversation's first request. */
async function promptTokens({ world }: Arena, extension: string | null): Promise<number> {
  const pi = await world.startPi({ extension });
  const script = world.model.script("ok");
  await pi.prompt(script.prompt);
  const { body } = await script.request();
  await pi.quit();
  return countTokens(body.messages.map(textOf).join("\n")) + countTokens(JSON.stringify(body.tools));
}

/** The requests of a parent that launches the reviewers in one reply, and fetches only answers that it was not given whole. */
async function parentTurns({ world, contender }: Arena, { fetch }: Tool, answerChars: number): Promise<number> {
  const reviewers = Array.from({ length: REVIEWERS }, (_, n) => {
    const lastWords = `End of review ${n}.`;
    const answer = latch("A finding. ".repeat(answerChars).slice(0, answerChars - lastWords.length) + lastWords);
    return { lastWords, answer, script: world.model.script(answer) };
  });
  const hasAll = Promise.withResolvers<void>();
  const react = ({ body, users }: Request): Reply => {
    const toolResults = body.messages.filter(({ role }) => role === "tool").map(textOf);
    const told = [...users, ...toolResults].join("\n");
    if (reviewers.every(({ lastWords }) => told.includes(lastWords))) hasAll.resolve();
    const calls = reviewers.flatMap(({ lastWords }, n) => {
      const id = RUN_ID.exec(toolResults[n] ?? "")?.[0];
      if (!id) hasAll.reject(new Error(`${contender.name} gave no ID: ${toolResults[n]}`));
      const isDue = id && users.some((text) => text.includes(id)) && !told.includes(lastWords);
      return isDue ? [fetch(id)] : [];
    });
    return calls.length > 0 ? { calls } : { text: "Noted." };
  };
  const launches = reviewers.map(({ script }) => contender.launch(script.prompt, "background"));
  const parent = world.model.script({ calls: launches }, ...Array(20).fill(react));

  const pi = await world.startPi({ extension: contender.extension });
  await pi.prompt(parent.prompt);
  await Promise.race([hasAll.promise, Promise.all(reviewers.map(({ script }) => script.request()))]);
  for (const { answer } of reviewers) {
    await sleep(BETWEEN_ANSWERS_MS);
    answer.open();
  }
  await hasAll.promise;
  await sleep(LAST_FOLLOW_UP_MS);
  await pi.quit();
  return parent.requests.length;
}
