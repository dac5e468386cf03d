// The process behind `runWarm`. Each command gets its own environment, directory, streams and manager. What carries over
// is the loaded code, the helper processes and the booted workers.

import { enableCompileCache } from "node:module";
import { tmpdir } from "node:os";
import { Readable, Writable } from "node:stream";

enableCompileCache();
const { main } = await import("../../lib/frontends/cli/program.ts");
const { shareWorkers } = await import("./warm-workers.js");
shareWorkers();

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
