// The process behind `runWarm`. Each command gets its own environment, directory, streams and manager. What carries over
// is the loaded code, the helper processes and the booted workers.

import childProcess from "node:child_process";
import { enableCompileCache, syncBuiltinESMExports } from "node:module";
import { tmpdir } from "node:os";
import { Readable, Writable } from "node:stream";

enableCompileCache();
const { main } = await import("../../lib/frontends/cli/program.ts");
const { findPi, modulesIn } = await import("../../lib/pi/find-pi.ts");
const { Pools } = await import("../../lib/runs/service/pools.ts");
const { Pool } = await import("../../lib/system/pool/pool.ts");

// A manager closes only the pools that it made, so these outlast it.
const modules = modulesIn(await findPi());
const workers = { thread: new Pool("thread", modules), process: new Pool("process", modules) };
Pools.prototype.workers = (kind) => workers[kind];
// Otherwise a pool's process stays in the directory of the first command, which is deleted with its world.
const { fork } = childProcess;
childProcess.fork = (script, ...rest) => fork(script, ...rest.slice(0, -1), { cwd: tmpdir(), ...rest.at(-1) });
syncBuiltinESMExports();

process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
process.on("message", async ({ args, cwd, env, input }) => {
  for (const name of Object.keys(process.env)) delete process.env[name];
  for (const [name, value] of Object.entries(env)) if (value !== undefined) process.env[name] = value;
  process.chdir(cwd);
  process.argv = [...process.argv.slice(0, 2), ...args];
  const streams = { stdin: Readable.from([Buffer.from(input)]), stdout: output("stdout"), stderr: output("stderr") };
  for (const [name, value] of Object.entries(streams)) Object.defineProperty(process, name, { value });

  const exitCode = await main(process.argv);

  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.removeAllListeners(signal);
  process.chdir(tmpdir());
  process.send({ exitCode });
});

function output(stream) {
  return new Writable({
    write(chunk, _encoding, done) {
      process.send({ stream, chunk });
      done();
    },
  });
}
