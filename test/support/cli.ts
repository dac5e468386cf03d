import { join } from "node:path";
import { execa } from "execa";
import type { BatchResult } from "../../lib/index.ts";
import { type Command, type Invocation, runWarm } from "./warm-cli.ts";
import { PACKAGE, type World } from "./world.ts";

type Place = Partial<Omit<Invocation, "args">>;

/** Runs `subagents` in the world's project, in a warm process. It does not reject for an exit code. */
export function cli(world: World, args: string[], place: Place = {}): Command {
  const { cwd, env } = { ...world, ...place };
  // Node reads its own variables only as it starts.
  if (Object.keys(env).some((name) => name.startsWith("NODE_"))) return coldCli(world, args, place);
  return runWarm({ args, cwd, env, input: "", ...place });
}

/** The same in a new process, for what depends on how that starts or ends, or on its real streams. */
export function coldCli({ cwd, env }: World, args: string[], place: Place = {}) {
  return execa(process.execPath, [join(PACKAGE, "dist/cli.js"), ...args], {
    cwd,
    env,
    extendEnv: false,
    reject: false,
    input: "",
    ...place,
  });
}

/** `subagents apply`, killed before its nth change to a file, if it has that many. */
export function killedApply(world: World, id: string, step: number) {
  return killedAt(world, ["apply", id], { cwd: world.cwd, step });
}

/** A command that is killed before its nth change to a file in `cwd`, or `later` asynchronous operations after it. */
export function killedAt(
  world: World,
  args: string[],
  { cwd, step, later }: { cwd: string; step: number; later?: number },
) {
  const NODE_OPTIONS = `--import=${join(PACKAGE, "test/fixtures/kill-at-step.js")}`;
  return coldCli(world, args, {
    cwd,
    env: { ...world.env, NODE_OPTIONS, KILL_AT_STEP: String(step), KILL_LATER: later?.toString() },
  });
}

export function jsonLines(items: object[]): string {
  return items.map((item) => `${JSON.stringify(item)}\n`).join("");
}

/** The lines of a batch's output, in the order of their keys. */
export function resultsIn(text: string): BatchResult[] {
  const results: BatchResult[] = text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  return results.sort((a, b) => String(a.key).localeCompare(String(b.key), "en", { numeric: true }));
}
