// Drives the real Pi with this extension. Only the model is scripted, so no API key is needed.

import { setTimeout as sleep } from "node:timers/promises";
import type { RunDetail } from "../../lib/index.ts";
import { cli } from "../../test/support/cli.ts";
import type { Call, Reply } from "../../test/support/model.ts";
import type { Pi } from "../../test/support/pi.ts";
import { bash, call, fault, inOrder, latch, never } from "../../test/support/steps.ts";
import { World } from "../../test/support/world.ts";
import { heading, lineOf, note } from "./narrate.ts";
import { createProject, FINDINGS } from "./project.ts";

const typed = (text: string): Reply => ({ text: text.split(/(?<= )/), paceMs: 60 });

const world = await World.create();
try {
  createProject(world);
  world.install("faults.js");
  const pi = await world.startPi();
  await fanOut(pi);
  await crash(pi);
  await batch();
  const { data } = await pi.send({ type: "get_session_stats" });
  heading(`Pi is still running. Its total, subagents included: ${data.tokens.total} tokens, $${data.cost.toFixed(4)}`);
} finally {
  await world.close();
}

async function fanOut(pi: Pi): Promise<void> {
  heading("Pi's model starts four subagents, each in its own worker");
  const reviews = Object.entries(FINDINGS).map(([path, finding]): Call => {
    const { prompt } = world.model.scriptFor(
      `Review ${path}.`,
      { thinking: "Read it first.", ...call("read", { path }), paceMs: 300 },
      typed(finding),
    );
    return ["subagents_run", { prompt, label: path, role: "reviewer" }];
  });
  const steered = latch(bash("grep -c . src/*.js"));
  const survey = world.model.scriptFor("Survey the project.", steered, ({ lastToolResult = "" }) =>
    typed(lastToolResult.trim().replaceAll("\n", ", ")),
  );
  const launched = await pi.calls(
    [...reviews, ["subagents_run", { prompt: survey.prompt, label: "survey", role: "scout" }]],
    200,
  );
  const ids: string[] = launched.map(({ text }) => JSON.parse(text).id);
  for (const { text } of launched) note(text);

  heading("It steers one of them");
  await survey.request();
  note(JSON.stringify(await pi.call("steer", { id: ids.at(-1), message: "Just give me the line counts." })));
  steered.open();

  heading("Progress and results");
  await watch(pi, ids);
  note(`The survey's model was told: ${(await survey.request(1)).users.at(-1)}`);
}

async function crash(pi: Pi): Promise<void> {
  heading("One subagent is two turns into its task, when another's tool segfaults the process that both are in");
  const steps = [bash("echo one >> ../notes"), bash("echo two >> ../notes"), inOrder(never, bash("cat ../notes"))];
  const bystander = world.model.scriptFor("Take notes.", ...steps, ({ lastToolResult = "" }) =>
    typed(`My notes: ${lastToolResult.trim().replaceAll("\n", ", ")}.`),
  );
  const doomed = world.model.scriptFor("Try the faulty tool.", fault("segv"));
  const ids = [await pi.background(bystander, { label: "bystander" })];
  await bystander.request(2);
  await watch(pi, [...ids, await pi.background(doomed, { label: "faulty" })]);
  const turns = bystander.requests.map(({ turn }) => turn + 1).join(", ");
  note(`The bystander asked its model for turns ${turns}. Only the request in flight was sent again.`);
}

async function batch(): Promise<void> {
  const args = [
    "batch",
    "tickets.csv",
    "--prompt",
    "Triage: {{title}}",
    "--concurrency",
    "50",
    "--runs-per-worker",
    "25",
    "--out",
    "triage.jsonl",
  ];
  heading(`A batch from the shell: subagents ${args.map((arg) => (arg.includes(" ") ? `'${arg}'` : arg)).join(" ")}`);
  const titles = Array.from(
    { length: 200 },
    (_, n) => `T-${n + 1},${n % 7 === 0 ? "Checkout crashes" : "Add a wish list"}`,
  );
  world.write("project/tickets.csv", ["key,title", ...titles].join("\n"));
  world.model.scriptFor("Triage: ", ({ users }) => sleep(300, users.join().includes("crashes") ? "bug" : "feature"));
  const running = cli(world, args);
  for await (const line of running.iterable({ from: "stderr" })) note(line);
  note(`triage.jsonl starts: ${world.read("project/triage.jsonl").split("\n")[0]}`);
}

/** Prints a line whenever a run changes, until all have settled. */
async function watch(pi: Pi, ids: string[]): Promise<void> {
  const shown = new Map<string, string>();
  for (let running = ids; running.length > 0; await sleep(100)) {
    const results = await pi.calls(running.map((id): Call => ["subagents_inspect", { id }]));
    const runs: RunDetail[] = results.map(({ text }) => JSON.parse(text));
    for (const run of runs) {
      if (shown.get(run.id) !== lineOf(run)) console.log(lineOf(run));
      shown.set(run.id, lineOf(run));
    }
    running = runs.filter(({ state }) => state === "running").map(({ id }) => id);
  }
}
