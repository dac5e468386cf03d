// What the other systems do differently, as far as Linux can show it.
import { once } from "node:events";
import { pathToFileURL } from "node:url";
import { expect } from "chai";
import { execa } from "execa";
import { RUN_MARKER } from "../../../lib/shared/process-id.ts";
import { isRunning } from "../../support/processes.ts";
import { PACKAGE } from "../../support/world.ts";

/** Evaluates an expression on the exports of one module, in a process that takes itself for another system. */
async function on(platform, module, expression, env) {
  const script = `Object.defineProperty(process, "platform", { value: "${platform}" });
    const lib = await import("${pathToFileURL(PACKAGE)}/${module}");
    console.log(JSON.stringify((${expression}) ?? null));`;
  const options = { env, extendEnv: !env };
  return JSON.parse((await execa(process.execPath, ["--input-type=module", "--eval", script], options)).stdout);
}

describe("where ps lists the processes", () => {
  const started = [];
  /** The script prints the pid that matters. */
  async function start(script, { env, args = [] } = {}) {
    const shell = execa("sh", ["-c", script, ...args], { env, detached: true, reject: false });
    const pid = Number((await once(shell.stdout, "data"))[0]);
    started.push(pid);
    return { leader: { pid: shell.pid, start: Date.now() }, pid };
  }
  after(() => {
    for (const pid of started.filter(isRunning)) process.kill(pid);
  });

  it("ends what is provably a run's, even with its environment hidden, and nothing else", async () => {
    const runId = `run-${process.pid}`;
    const env = { [RUN_MARKER]: runId };
    const own = {
      marked: await start("echo $$; exec sleep 60", { env }),
      "hidden, below a marked one": await start("env -i sleep 60 & echo $!; wait", { env }),
      "hidden and recorded": await start("echo $$; exec env -i sleep 60"),
      "hidden, and left by a recorded one": await start("env -i sleep 60 & echo $!"),
    };
    const others = {
      "another run's": await start("echo $$; exec sleep 60", { env: { [RUN_MARKER]: `${runId}0` } }),
      "with the marker as an argument": await start("echo $$; read line", { args: [`${RUN_MARKER}=${runId}`] }),
      "with a reused pid": await start("echo $$; exec sleep 60"),
    };
    const commands = [
      own["hidden and recorded"].leader,
      own["hidden, and left by a recorded one"].leader,
      { pid: others["with a reused pid"].pid, start: Date.now() - 60_000 },
    ];
    const runCommands = JSON.stringify({ runId, commands, since: 0 });
    expect(await on("freebsd", "lib/system/processes/commands.ts", `await lib.endCommands(${runCommands})`)).to.equal(
      null,
    );
    const running = Object.entries({ ...own, ...others }).filter(([, { pid }]) => isRunning(pid));
    expect(running.map(([name]) => name)).to.eql(Object.keys(others));
  });

  it("tells a living owner from one whose pid has been reused", async () => {
    const { leader } = await start("echo $$; exec sleep 60");
    const owners = JSON.stringify([leader, { ...leader, start: leader.start - 60_000 }]);
    const judge = `await Promise.all(${owners}.map((owner) => lib.isDead({ ...lib.newOwner(), ...owner })))`;
    expect(await on("freebsd", "lib/system/processes/owners.ts", judge)).to.eql([false, true]);
  });
});

describe("a run's environment on Windows", () => {
  it("has one PATH, however it was spelt", async () => {
    const sdk = '{ getPackageDir: () => "/pi" }';
    const laidOver = `((env) => ({ ...env, ...lib.shellEnvironment(${sdk}, env) }))({ Path: "/tools" })`;
    const env = await on("win32", "lib/pi/shell-environment.ts", laidOver);
    expect(env)
      .to.include({ PATH: `${PACKAGE}/lib/frontends/cli/bin:/tools` })
      .and.not.have.property("Path");
  });
});
