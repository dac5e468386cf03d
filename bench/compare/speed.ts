// The timed workloads. Each is the same for every contender, and is timed by what the model's server sees.
import { setTimeout as sleep } from "node:timers/promises";
import type { Reply, Script } from "../../test/support/model.ts";
import type { Pi } from "../../test/support/pi.ts";
import { call, fault, latch } from "../../test/support/steps.ts";
import { ROLES } from "../../test/support/world.ts";
import { median, timed } from "../support/figures.ts";
import { peakMemoryMb, treeMemoryMb } from "../support/usage.ts";
import type { Arena } from "./contenders.ts";

export type Figures = Record<string, number>;

const RUNS = 16;
const SETTLE_MS = 2500;
/** About as long as a model takes to read the answers and ask for more. */
const BETWEEN_FAN_OUTS_MS = 4000;
const READ = call("read", { path: "README.md" });
const late = (ms: number, reply: Reply) => (): Promise<Reply> => sleep(ms, reply);
const allReach = (scripts: Script[], n: number): Promise<number> =>
  Promise.all(scripts.map((script) => script.request(n))).then((requests) => Math.max(...requests.map(({ at }) => at)));

export async function start({ world, contender }: Arena): Promise<Figures> {
  const once = async (extension: string | null): Promise<number> => {
    const starting = world.startPi({ extension });
    const ms = await timed(() => starting);
    await (await starting).quit();
    return ms;
  };
  // Bare means with no extension at all, and the first start fills the caches.
  world.remove("agent/extensions/faults.js");
  await once(contender.extension);
  const pairs: [number, number][] = [];
  for (let pair = 0; pair < 3; pair++) pairs.push([await once(contender.extension), await once(null)]);
  return { startMs: median(pairs.map(([ms]) => ms)), startRatio: median(pairs.map(([ms, bare]) => ms / bare)) };
}

/** From the user's prompt to the child's first request. */
export async function launch(arena: Arena): Promise<Figures> {
  const [firstLaunchMs = 0, ...warm] = await launches(arena, await arena.start());
  return { firstLaunchMs, warmLaunchMs: median(warm) };
}

export async function furnishedLaunch(arena: Arena): Promise<Figures> {
  for (let n = 0; n < 50; n++) {
    const file = `---\nname: thing-${n}\ndescription: Looks after thing ${n}\n---\n${"An instruction.\n".repeat(40)}`;
    // Each tool finds the roles where it looks for them.
    arena.world.write(`${arena.contender.name.includes("peer") ? "agent/agents" : ROLES}/thing-${n}.md`, file);
    arena.world.write(`agent/skills/thing-${n}/SKILL.md`, file);
  }
  for (let n = 0; n < 4; n++) {
    const tool = `{ name: "tool_${n}", description: "A tool", parameters: { type: "object" }, execute: async () => ({ content: [] }) }`;
    arena.world.write(`agent/extensions/tool-${n}.ts`, `export default (pi: any) => pi.registerTool(${tool});`);
  }
  return { furnishedLaunchMs: median((await launches(arena, await arena.start())).slice(1)) };
}

export async function typedFanOut(arena: Arena): Promise<Figures> {
  return { typedMs: await fanOut(arena, await arena.start(), 500) };
}

export async function fanOuts(arena: Arena): Promise<Figures> {
  const pi = await arena.start();
  const figures: Figures = { idleMb: treeMemoryMb(arena.world) };
  figures.peakMb = await peakMemoryMb(arena.world, async () => {
    figures.coldMs = await fanOut(arena, pi);
  });
  // The cold round may have reused workers that freed up, so this one may find fewer than sixteen.
  await sleep(BETWEEN_FAN_OUTS_MS);
  figures.secondMs = await fanOut(arena, pi);
  await sleep(SETTLE_MS);
  // Warm means that sixteen runs have gone at once before.
  const together = latch("done");
  const scripts = await launchAll(arena, pi, RUNS, () => arena.world.model.script(together));
  await allReach(scripts, 0);
  figures.fullMb = treeMemoryMb(arena.world);
  together.open();
  await sleep(SETTLE_MS);
  figures.warmMs = await fanOut(arena, pi);
  return figures;
}

/** Four children each run four tools that compute for 300 ms. */
export async function busyChildren(arena: Arena): Promise<Figures> {
  const { pi, delays } = await withProbe(arena);
  const go = latch(READ);
  const burn = late(100, fault("burn", { ms: 300 }));
  const scripts = await launchAll(arena, pi, 4, () => arena.world.model.script(go, burn, burn, burn, burn));
  await allReach(scripts, 0);
  await delays();
  go.open();
  await allReach(scripts, 5);
  const { max } = await delays();
  if (scripts[0]?.requests[2]?.lastToolResult !== "done")
    throw new Error(`The children of ${arena.contender.name} did not run the busy tool.`);
  return { worstPauseMs: max };
}

/** Sixteen children, each with 400 KB of context, stream three turns of 200 chunks a second. */
export async function streaming(arena: Arena): Promise<Figures> {
  const { pi, delays } = await withProbe(arena);
  const go = latch(READ);
  const stream: Reply = { text: Array(400).fill("word "), paceMs: 5, ...READ };
  const scripts = await launchAll(arena, pi, RUNS, () =>
    arena.world.model.script({ text: "context ".repeat(50_000), ...READ }, go, stream, stream, stream),
  );
  await allReach(scripts, 1);
  await delays();
  go.open();
  await allReach(scripts, 5);
  return { loopP99Ms: (await delays()).p99 };
}

/** How the time of a turn grows from 400 KB to 4 MB of context, and from 2,000 to 20,000 chunks of answer. */
export async function growth(arena: Arena): Promise<Figures> {
  const pi = await arena.start();
  const turnMs = async (contextBytes: number, chunks: number): Promise<number> => {
    const turn: Reply = { text: Array(chunks).fill("word "), ...READ };
    const [script] = (await launchAll(arena, pi, 1, () =>
      arena.world.model.script({ text: "x".repeat(contextBytes), ...READ }, ...Array(5).fill(turn)),
    )) as [Script];
    await script.request(6);
    // Its ending and its follow-up must not fall in the next measurement.
    await sleep(500);
    const times = script.requests.map(({ at }) => at);
    return median(times.slice(2).map((at, n) => at - (times[n + 1] as number)));
  };
  // The sizes alternate after a warm-up, so that neither is the one that waits for the compiler.
  const ratio = async (atSize: (times: number) => Promise<number>): Promise<number> => {
    await atSize(10);
    const ratios: number[] = [];
    for (let pair = 0; pair < 3; pair++) ratios.push((await atSize(10)) / (await atSize(1)));
    return median(ratios);
  };
  return {
    answerGrowth: await ratio((times) => turnMs(1, times * 2000)),
    contextGrowth: await ratio((times) => turnMs(times * 400_000, 1)),
  };
}

async function launches({ world, contender }: Arena, pi: Pi): Promise<number[]> {
  const times: number[] = [];
  // A slow contender gets fewer samples, not more time.
  for (
    const deadline = Date.now() + 8000;
    times.length < 3 || (times.length < 12 && Date.now() < deadline);
    await sleep(300)
  ) {
    const script = world.model.script("done");
    const from = performance.now();
    await pi.calls([contender.launch(script.prompt, "foreground")]);
    times.push((await script.request()).at - from);
  }
  return times;
}

/** From the end of the parent's reply until every child has had a 1 s model turn and run a tool. */
async function fanOut(arena: Arena, pi: Pi, paceMs = 0): Promise<number> {
  const from = performance.now() + RUNS * paceMs;
  return (
    (await allReach(
      await launchAll(arena, pi, RUNS, () => arena.world.model.script(late(1000, READ), "done"), paceMs),
      1,
    )) - from
  );
}

async function launchAll(
  { contender }: Arena,
  pi: Pi,
  count: number,
  script: () => Script,
  paceMs?: number,
): Promise<Script[]> {
  const scripts = Array.from({ length: count }, script);
  const refused = (
    await pi.calls(
      scripts.map(({ prompt }) => contender.launch(prompt, "background")),
      paceMs,
    )
  ).find(({ isError }) => isError);
  if (refused) throw new Error(`${contender.name} refused a launch: ${refused.text}`);
  return scripts;
}

async function withProbe({
  world,
  start,
}: Arena): Promise<{ pi: Pi; delays(): Promise<{ p99: number; max: number }> }> {
  world.install("loop-delay.js");
  const pi = await start();
  const delays = async (): Promise<{ p99: number; max: number }> => {
    const from = pi.events.length;
    await pi.prompt("/delays");
    return JSON.parse((await pi.event(({ message }) => message?.startsWith?.('{"p99"'), from)).message);
  };
  return { pi, delays };
}
