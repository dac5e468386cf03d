import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createConnection, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setImmediate as nextTurn } from "node:timers/promises";
import { queryObjects } from "node:v8";
import { expect } from "chai";
import { SubagentError } from "../../../lib/shared/errors.ts";
import { connect } from "../../../lib/shared/ports.ts";
import { onLines } from "../../../lib/shared/text/lines.ts";
import { Peer } from "../../../lib/system/rpc/peer.ts";
import { rejection } from "../../support/hooks.js";

const never = () => new Promise(() => {});

describe("a call over a socket", () => {
  let folder;
  let server;
  let sockets;

  beforeEach(() => {
    folder = mkdtempSync(join(tmpdir(), "peer-"));
    sockets = [];
  });
  afterEach(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
    rmSync(folder, { recursive: true });
  });

  async function listen(accept) {
    const path = join(folder, "socket");
    server = createServer((socket) => {
      sockets.push(socket);
      accept(socket);
    });
    await once(server.listen(path), "listening");
    return path;
  }
  const serve = (methods) => listen((socket) => new Peer(socket, () => methods));

  it("gives the result, or the error with its code", async () => {
    const { remote } = await Peer.dial(
      await serve({
        completeId: async ({ id }) => `${id}\u2028\nc`,
        stop: () => Promise.reject(new SubagentError("RUN_NOT_FOUND", "No\nsuch run.")),
        wait: () => Promise.reject(new Error("CANCELLED: only text")),
        list: async () => 1n,
      }),
    );
    expect(await rejection(remote.stop({ id: "a" }))).to.include({ code: "RUN_NOT_FOUND", reason: "No\nsuch run." });
    expect(await rejection(remote.wait({ id: "a" }))).to.include({ code: "INTERNAL_ERROR" });
    expect((await rejection(remote.list({}))).message).to.contain("could not send its answer");
    expect((await rejection(remote.describe({ id: "a" }))).message).to.contain('does not serve "describe"');
    expect((await rejection(remote.completeId({ id: 1 }))).message).to.contain("Expected string");
    expect(await remote.completeId({ id: "ab" })).to.equal("ab\u2028\nc");
  });

  it("ends when its signal aborts, and when the other process goes", async () => {
    const { remote } = await Peer.dial(await serve({ subscribe: never }));
    const pending = rejection(remote.subscribe({ id: "a" }));
    expect(await rejection(remote.subscribe({ id: "a" }, AbortSignal.abort()))).to.include({ code: "CANCELLED" });
    await remote.ping({});
    sockets[0].destroy();
    const ended = "INTERRUPTED: The process that was asked has ended. Try again.";
    expect((await pending).message).to.equal(ended);
    expect((await rejection(remote.ping({}))).message).to.equal(ended);
  });

  it("is forgotten once the other process has gone, also if it is made afterwards", async () => {
    class Argument {
      id = "a";
    }
    const { remote } = await Peer.dial(await serve({ subscribe: never }));
    const call = async () => (await rejection(remote.subscribe(new Argument()))).code;
    const pending = call();
    await remote.ping({});
    sockets[0].destroy();
    expect([await pending, await call()]).to.eql(["INTERRUPTED", "INTERRUPTED"]);
    await nextTurn();
    expect(queryObjects(Argument)).to.equal(0);
    // This keeps the peer alive until here.
    await call();
  });

  it("reaches only the listed methods", async () => {
    const path = await serve({ unlisted: async () => "reached" });
    for (const name of ["unlisted", "constructor", "__proto__"]) {
      const socket = createConnection(path);
      socket.write(`${JSON.stringify({ rpc: { t: "q", i: "1", m: name, a: [{}] } })}\n`);
      expect(String(await once(socket, "data"))).to.contain("does not serve");
    }
  });

  it("still works after garbage has ended other connections", async () => {
    const path = await serve({ completeId: async ({ id }) => id });
    for (const line of ["?", "null", "{}", '{"rpc":null}', '{"rpc":{"t":"q","m":{"toString":1}}}']) {
      const socket = createConnection(path).resume();
      socket.write(`${line}\n`);
      await once(socket, "close");
    }
    expect(await (await Peer.dial(path)).remote.completeId({ id: "a" })).to.equal("a");
  });

  it("ends the connection unless it has exactly one argument", async () => {
    const path = await serve({});
    for (const a of [{ length: 1000 }, [{}, {}], undefined]) {
      const socket = createConnection(path);
      socket.end(`${JSON.stringify({ rpc: { t: "q", i: "1", m: "ping", a } })}\n`);
      expect(await text(socket)).to.equal("");
    }
  });

  it("from release 0.2.0, which used comlink, is told to restart", async () => {
    const socket = createConnection(await serve({}));
    const outdated = connect(
      {
        send: (message) => socket.write(`${JSON.stringify(message)}\n`),
        listen: (receive) => onLines(socket, (line) => receive(JSON.parse(line))),
      },
      {},
    );
    expect((await rejection(outdated.stop({ id: "a" }))).message).to.match(/^CONFIG_ERROR: .* updated .* Restart Pi/);
  });

  it("to release 0.2.0, which hangs up, names the update as a cause", async () => {
    const { remote } = await Peer.dial(await listen((socket) => socket.once("data", () => socket.destroy())));
    expect((await rejection(remote.stop({ id: "a" }))).message).to.contain("older than the last update");
  });
});
