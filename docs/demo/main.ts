// Drives the real Pi with this extension. Only the model is scripted, so no API key is needed.
import { setTimeout as sleep } from "node:timers/promises";
import type { RunDetail } from "../../lib/index.ts";
import type { Call, Reply } from "../../test/support/model.ts";
import type { Pi } from "../../test/support/pi.ts";
import { bash, call, gate } from "../../test/support/steps.ts";
import { World } from "../../test/support/world.ts";
import { heading, lineOf, note } from "./narrate.ts";
import { createProject, FINDINGS } from "./project.ts";

const typed = (text: string): Reply => ({ text: text.split(/(?<= )/), paceMs: 60 });

const world = await World.create();
try {
  createProject(world);
  const pi = await world.startPi();
  await fanOut(pi);
  const { data } = await pi.send({ type: "get_session_stats" });
  heading(`Pi's session total, subagents included: ${data.tokens.total} tokens, $${data.cost.toFixed(4)}`);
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
  const steered = gate(bash("grep -c . src/*.js"));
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
