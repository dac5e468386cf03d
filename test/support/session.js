// Pi's own session with the extension, inside the test's process and on its warm workers. It costs a tenth of a start
// of Pi, and suits tests that only need a parent. Pi's flags, its dialogs, its exit and kills need `world.startPi`.

import extension from "../../lib/index.ts";
import { findSdk } from "../../lib/pi/installation.ts";
import { Conversation } from "./conversation.ts";
import { shareWorkers } from "./warm-workers.js";
import { World } from "./world.ts";

/** One world and one session for a whole suite. `prepare` may return the options of `startSession`. */
export function sharedSession(prepare = () => {}) {
  const shared = {};
  before(async () => {
    shared.world = await World.create();
    shared.model = shared.world.model;
    shared.pi = await startSession(shared.world, (await prepare(shared.world)) ?? {});
  });
  after(() => shared.world.close());
  return shared;
}

/** This process has the world's environment until the session quits, which it does at the latest with its world. */
export async function startSession(world, { cwd = world.cwd, env } = {}) {
  const sdk = await findSdk();
  const ownEnvironment = { ...process.env };
  setEnvironment({ ...world.env, ...env });
  const stopSharing = shareWorkers();
  const { agentDir } = world;
  const resourceLoader = new sdk.DefaultResourceLoader({ cwd, agentDir, extensionFactories: [extension] });
  await resourceLoader.reload();
  const { session } = await sdk.createAgentSession({ cwd, agentDir, resourceLoader });
  const pi = new Session(session, world.model, () => {
    stopSharing();
    setEnvironment(ownEnvironment);
  });
  world.beforeClose(() => pi.quit());
  await pi.bind();
  return pi;
}

class Session extends Conversation {
  #session;
  #restore;
  #quitting;

  constructor(session, model, restore) {
    super(model);
    this.#session = session;
    this.#restore = restore;
  }

  /** Starts the extensions, with a user who declines every dialog. */
  async bind() {
    this.#session.subscribe((event) => this.record(event));
    await this.#session.bindExtensions({
      mode: "rpc",
      uiContext: { ...this.#session.extensionRunner.getUIContext() },
      onError: ({ event, error }) => this.end(new Error(`An extension failed in ${event}: ${error}`)),
    });
  }

  prompt(message) {
    return new Promise((resolve, reject) => {
      const options = { streamingBehavior: "followUp", source: "rpc", preflightResult: () => resolve() };
      this.#session.prompt(message, options).catch(reject);
    });
  }

  abort() {
    return this.#session.abort();
  }

  quit() {
    this.#quitting ??= this.#shutDown().finally(this.#restore);
    return this.#quitting;
  }

  async #shutDown() {
    await this.#session.abort();
    await this.#session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" });
    this.#session.dispose();
    this.end(new Error("The session has quit."));
  }
}

function setEnvironment(variables) {
  for (const name of Object.keys(process.env)) delete process.env[name];
  Object.assign(process.env, variables);
}
