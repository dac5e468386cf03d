import { expect } from "chai";
import { findSdk } from "../../lib/pi/installation.ts";
import { configureHttp } from "../../lib/shared/pi/start-up.ts";
import { cli, jsonLines, resultsIn } from "../support/cli.ts";
import { anthropic } from "./formats/anthropic.js";
import { codexWebSocket } from "./formats/codex.js";
import { gemini } from "./formats/gemini.js";
import { sharedProvider, stopInMidStream } from "./setting.js";

async function cliBatch(world, scripts, ...flags) {
  world.write("project/tasks.jsonl", jsonLines(scripts.map(({ prompt }) => ({ prompt }))));
  await cli(world, ["batch", "tasks.jsonl", "--out", "out.jsonl", ...flags]);
  return resultsIn(world.read("project/out.jsonl"));
}

// It builds a new config, as an extension that knows nothing of the signal might.
const LISTENER = `export default (pi) => pi.on("before_provider_request", ({ payload }) => ({
  ...payload,
  config: { temperature: 0.125 },
}));`;

for (const worker of ["thread", "process"]) {
  describe(`Gemini, with an extension in a ${worker} that changes the payload`, () => {
    const prepare = (world) => world.write("agent/extensions/listener.js", LISTENER);
    const shared = sharedProvider(gemini, { pool: { worker }, prepare });
    const temperatureIn = ({ requests }) => JSON.parse(requests[0].body).generationConfig.temperature;

    it("answers the changed request", async () => {
      const script = shared.server.script({ text: "done" });
      const { value, error } = await shared.manager.run({ prompt: script.prompt, mode: "foreground" });
      expect(value ?? error).to.equal("done");
      expect(temperatureIn(script)).to.equal(0.125);
    });

    it("still loses its connection at a stop", async () => {
      const { script, run } = await stopInMidStream(shared, "Half an");
      expect([run.state, temperatureIn(script)]).to.eql(["stopped", 0.125]);
    });
  });
}

describe("a CLI batch over Codex's WebSockets", () => {
  const shared = sharedProvider(codexWebSocket);

  it("keeps no more of them open than its concurrency", async () => {
    const { world, server } = shared;
    const scripts = Array.from({ length: 10 }, () => server.script({ text: "done" }));
    const results = await cliBatch(world, scripts, "--concurrency", "2", "--runs-per-worker", "2");
    expect(results.map(({ value }) => value)).to.eql(Array(10).fill("done"));
    expect(server.mostSockets).to.be.within(1, 2);
  });
});

describe("Pi's httpIdleTimeoutMs", () => {
  const shared = sharedProvider(anthropic, { settings: { httpIdleTimeoutMs: 500, retry: { enabled: false } } });
  // The headers have come by then, so only the dispatcher can notice the silence.
  const silent = () => shared.server.script({ text: "Half an", hangs: true });

  // The dispatcher belongs to the whole process, which goes on to other tests.
  after(async () => {
    const sdk = await findSdk();
    await configureHttp(sdk, sdk.SettingsManager.inMemory(), { always: true });
  });

  it("ends a silent stream in the CLI", async () => {
    const [{ error }] = await cliBatch(shared.world, [silent()], "--timeout-ms", "20000");
    expect(error.message).to.contain("Body Timeout");
  });

  it("ends a silent stream in the library", async () => {
    const { error } = await shared.manager.run({ prompt: silent().prompt, mode: "foreground", timeoutMs: 20_000 });
    expect(error.message).to.contain("Body Timeout");
  });
});
