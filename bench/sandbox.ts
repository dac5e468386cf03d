import { coldCli } from "../test/support/cli.ts";
import { withBubblewrap } from "../test/support/programs.ts";
import { bash } from "../test/support/steps.ts";
import { POOL_SETTINGS, World } from "../test/support/world.ts";
import { median, printTable, rounded } from "./support/figures.ts";

const COMMANDS = 60;

const world = await World.create();
await withBubblewrap(world);
for (const cache of [".npm", ".cache", ".cargo"]) world.write(`${cache}/file`, "");
// The time is taken in the worker, around Pi's own tool.
world.write(
  "agent/extensions/time.js",
  `import { appendFileSync } from "node:fs";
  export default (pi) => {
    let start;
    pi.on("tool_call", () => void (start = performance.now()));
    pi.on("tool_result", () => appendFileSync(${JSON.stringify(world.path("times"))}, \`\${performance.now() - start}\\n\`));
  };`,
);

const rows: (string | number)[][] = [["Sandbox", "A command, ms", "Added, ms"]];
let bare: number | undefined;
for (const [name, sandbox] of Object.entries({ off: false, on: true, "on, with no network": { network: false } })) {
  world.write(POOL_SETTINGS, { sandbox });
  world.write("times", "");
  const script = world.model.script(...Array.from({ length: COMMANDS }, (_, n) => bash(`true ${n}`)), "done");
  const { exitCode, stderr } = await coldCli(world, ["run", script.prompt, "--worktree", "work"]);
  if (exitCode !== 0) throw new Error(stderr);
  const ms = median(world.read("times").trim().split("\n").map(Number));
  bare ??= ms;
  rows.push([name, rounded(ms), rounded(ms - bare)]);
}
printTable(`The median of ${COMMANDS} calls of the bash tool`, rows);
await world.close();
