#!/usr/bin/env node
import module from "node:module";

const OLDEST_NODE = "22.19.0";

// The rest is imported only after this check, since an older Node would fail on it with no useful message.
if (process.versions.node.localeCompare(OLDEST_NODE, "en", { numeric: true }) < 0) {
  console.error(`subagents needs Node ${OLDEST_NODE} or newer, as Pi does. This is Node ${process.versions.node}.`);
  process.exit(2);
}
module.enableCompileCache();
const { main } = await import("./program.ts");
// Exit explicitly, since a user's extension may have left a timer that would keep the process alive.
process.exit(await main(process.argv));
