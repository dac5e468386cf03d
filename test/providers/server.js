import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { zstdDecompressSync } from "node:zlib";
import { WebSocketServer } from "ws";

/** What every finished reply reports, each format in its own way. */
export const USAGE = { input: 100, output: 40, cacheRead: 900 };
/** Stands for the proof of its thinking that a provider wants back in the next turn. */
export const SIGNATURE = "c2lnbmVkLXRob3VnaHQ=";

export const namedEvent = (event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;

/**
 * A provider on loopback.
 *
 * A reply is `{ thinking, text, call, hangs }`, or an error: `{ status, headers, body }` before the stream, or
 * `{ events }` inside it. A format has `api`, `events(reply)`, `frame(event)` and its `errors`, and may have `apiKey`,
 * `contentType`, `createServer`, `env`, `settings` and `isWebSocket`.
 */
export class WireServer {
  openSockets = 0;
  mostSockets = 0;
  #format;
  #server;
  #scripts = [];
  #connections = new Set();

  static async start(format) {
    const wire = new WireServer();
    wire.#format = format;
    wire.#server = (format.createServer ?? createServer)();
    wire.#server.on("connection", (connection) => wire.#connections.add(connection));
    if (format.isWebSocket) {
      new WebSocketServer({ server: wire.#server }).on("connection", (socket) => wire.#serveSocket(socket));
      // The adapter falls back to SSE unasked, which would hide a fault.
      wire.#server.on("request", (_, response) => response.writeHead(400).end("Only WebSockets are served."));
    } else {
      wire.#server.on("request", (request, response) => wire.#serve(request, response).catch(() => response.destroy()));
    }
    await once(wire.#server.listen(0, "127.0.0.1"), "listening");
    return wire;
  }

  get url() {
    return `http://127.0.0.1:${this.#server.address().port}`;
  }

  /** One reply for each request that has this script's prompt. The last one repeats. */
  script(...replies) {
    const script = { prompt: `Do task ${this.#scripts.length}.`, replies, requests: [] };
    this.#scripts.push(script);
    return script;
  }

  close() {
    this.#server.close();
    for (const connection of this.#connections) connection.destroy();
  }

  #scriptIn(body) {
    return this.#scripts.find(({ prompt }) => body.includes(prompt));
  }

  #take({ replies, requests }, body, connection) {
    const closed = new Promise((resolve) => connection.once("close", resolve));
    requests.push({ at: performance.now(), body, closed });
    const reply = replies[requests.length - 1] ?? replies.at(-1);
    return reply.status ? reply : { events: this.#format.events(reply), ...reply };
  }

  async #serve(request, response) {
    const bytes = await buffer(request);
    const body = String(request.headers["content-encoding"] === "zstd" ? zstdDecompressSync(bytes) : bytes);
    const reply = this.#take(this.#scriptIn(body), body, response);
    if (reply.status) {
      response.writeHead(reply.status, { "content-type": "application/json", ...reply.headers });
      return void response.end(JSON.stringify(reply.body));
    }
    response.writeHead(200, { "content-type": this.#format.contentType ?? "text/event-stream", ...reply.headers });
    for (const event of reply.events) response.write(this.#format.frame(event));
    if (!reply.hangs) response.end();
  }

  #serveSocket(socket) {
    this.mostSockets = Math.max(this.mostSockets, ++this.openSockets);
    socket.on("close", () => this.openSockets--).on("error", () => {});
    let script;
    socket.on("message", (bytes) => {
      // Later turns on a socket send only what is new.
      script = this.#scriptIn(String(bytes)) ?? script;
      const { status, headers, body, events } = this.#take(script, String(bytes), socket);
      for (const event of events ?? [{ type: "error", status, headers, ...body }]) socket.send(JSON.stringify(event));
    });
  }
}
