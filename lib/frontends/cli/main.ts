#!/usr/bin/env node
import module from "node:module";

const OLDEST_NODE = "22.19.0";
const EXIT_GRACE_MS = 100;

// The rest is imported only after this check, since an older Node would fail on it with no useful message.
if (process.versions.node.localeCompare(OLDEST_NODE, "en", { numeric: true }) < 0) {
  console.error(`subagents needs Node ${OLDEST_NODE} or newer, as Pi does. This is Node ${process.versions.node}.`);
  process.exit(2);
}
module.enableCompileCache();
const { main } = await import("./program.ts");
process.exitCode = await main(process.argv);
// A user's extension may have left a timer that keeps the process alive. Exiting at once is no way out of that: on Node
// 24, `process.exit` waits for ever if V8 is compiling in the background and needs a garbage collection.
setTimeout(() => process.exit(), EXIT_GRACE_MS).unref();
