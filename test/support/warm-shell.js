// Gives a test's shell scripts a `subagents` whose commands run in warm processes.

import { once } from "node:events";
import { chmodSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { putOnPath } from "./projects.js";
import { runWarm } from "./warm-cli.ts";
import { PACKAGE } from "./world.ts";

/** Puts `subagents` on the world's PATH. With `isCold` it is the real command. */
export async function installCommand(world, { isCold = false } = {}) {
  const program = isCold ? [join(PACKAGE, "dist/cli.js")] : [CLIENT, await serve(world)];
  const words = [process.execPath, ...program].map((word) => `"${word}"`).join(" ");
  chmodSync(world.write("bin/subagents", `#!/bin/sh\nexec ${words} "$@"\n`), 0o755);
  putOnPath(world, world.path("bin"));
}

const CLIENT = join(PACKAGE, "test/fixtures/warm-client.js");

async function serve(world) {
  const path = world.path("warm.sock");
  const server = createServer({ allowHalfOpen: true }, async (socket) => {
    const invocation = await json(socket.iterator({ destroyOnReturn: false }));
    socket.end(JSON.stringify(await runWarm(invocation)));
  });
  await once(server.listen(path).unref(), "listening");
  return path;
}
