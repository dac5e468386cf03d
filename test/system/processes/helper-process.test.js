import { fork } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { packageFile } from "../../../lib/package-files.ts";
import { connect, ipcPort } from "../../../lib/shared/ports.ts";

/** Stands for the deadlock of `process.exit` on Node 24, and for work that cannot be cancelled. */
const STUCK = "process.exit = () => {}; setInterval(() => {}, 1000);";

describe("a helper process whose caller has gone", () => {
  it("ends its command and itself, even if it is stuck", async () => {
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    const helper = fork(packageFile("dist/command-process.js"), {
      execArgv: ["--import", `data:text/javascript,${STUCK}`],
    });
    const script = `require("node:net").connect(${server.address().port}, "127.0.0.1")`;
    const call = { file: process.execPath, args: ["-e", script], cwd: ".", env: {}, timeoutMs: 600_000, secrets: [] };
    connect(ipcPort(helper), {}).run(1, call);
    const [command] = await once(server, "connection");
    server.close();
    command.on("error", () => {}).resume();
    const commandEnded = new Promise((resolve) => command.on("close", resolve));

    helper.disconnect();
    await Promise.all([once(helper, "exit"), commandEnded]);
  });
});
