import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import { eventually } from "../support/processes.ts";
import { obtainModel, obtainServer } from "./obtain.js";

export const SLOTS = 2;
export const SLOT_TOKENS = 2048;

async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

/** llama-server on loopback, with one thread. */
export class Server {
  /** A second start is at the same address. */
  async start() {
    const [program, model] = [await obtainServer(), await obtainModel()];
    this.port ??= await freePort();
    const flags = {
      "--model": model,
      "--chat-template-file": join(import.meta.dirname, "tools.jinja"),
      "--host": "127.0.0.1",
      "--port": this.port,
      "--threads": 1,
      "--parallel": SLOTS,
      "--ctx-size": SLOTS * SLOT_TOKENS,
    };
    this.url = `http://127.0.0.1:${this.port}`;
    this.process = execa(program, [...Object.entries(flags).flat().map(String), "--jinja", "--metrics"], {
      reject: false,
    });
    let ending;
    this.process.then((result) => {
      ending = result;
    });
    const isReady = () =>
      fetch(`${this.url}/health`).then(
        ({ ok }) => ok,
        () => false,
      );
    await eventually(() => ending ?? isReady());
    if (ending) throw new Error(`llama-server did not start: ${ending.message}`);
  }

  /** The server's own counts, by their names without `llamacpp:`. */
  async metrics() {
    const text = await (await fetch(`${this.url}/metrics`)).text();
    return Object.fromEntries([...text.matchAll(/^llamacpp:(\w+) (.+)$/gm)].map(([, name, n]) => [name, Number(n)]));
  }

  /** Its counts once it has nothing left to do. */
  async idle() {
    await eventually(async () => {
      const { requests_processing, requests_deferred } = await this.metrics();
      return requests_processing + requests_deferred === 0;
    });
    return this.metrics();
  }

  /**
   * Resolves to a function that tells what the server has done since. Its input leaves out cached tokens, as ours
   * does. Its output leaves out answers that were cut off, but `steps` has one for each token of a lone request.
   */
  async meter() {
    const before = await this.idle();
    return async () => {
      const after = await this.idle();
      const since = (name) => after[name] - before[name];
      return {
        input: since("prompt_tokens_total"),
        output: since("tokens_predicted_total"),
        steps: since("n_decode_total"),
      };
    };
  }

  async kill() {
    this.process?.kill("SIGKILL");
    await this.process;
  }
}
