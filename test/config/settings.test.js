import { expect } from "chai";
import { loadSettings } from "../../lib/config/load-settings.ts";
import { POOL_SETTINGS, SETTINGS, World } from "../support/world.ts";

const PROJECT = "project/.pi/pi-extensible-workflows/settings.json";

describe("settings", () => {
  let world;
  const load = (trusted = true) =>
    loadSettings({ agentDir: world.agentDir, cwd: world.cwd, trusted, approved: trusted });
  before(async () => {
    world = await World.create();
  });
  afterEach(() => {
    for (const file of [SETTINGS, POOL_SETTINGS, "project/.pi"]) world.remove(file);
  });
  after(() => world.close());

  it("let a trusted project replace values and add selectors", () => {
    world.write(SETTINGS, { concurrency: 2, modelAliases: { a: "x/y" }, tools: ["!bash"] });
    world.write(PROJECT, { concurrency: 3, modelAliases: {}, tools: [" bash "] });
    world.write("project/.pi/pi-subagent-pool.json", { worker: "process" });
    expect(load()).to.include({ concurrency: 3, worker: "process", memoryLimitMb: 1024 });
    expect(load().aliases.targets).to.eql({});
    expect(load().layers.map(({ tools }) => tools)).to.eql([["!bash"], ["bash"]]);
    expect(load(false)).to.include({ concurrency: 2, worker: "thread" });
  });

  it("read files as editors save them", () => {
    world.write(SETTINGS, '\uFEFF{\r\n  "Concurrency": 4\r\n}\r\n');
    world.write(
      POOL_SETTINGS,
      Buffer.from('\uFEFF{"budget": {"max_turns": 2}, /* a note */ "worker": "Process",}', "utf16le"),
    );
    expect(load()).to.deep.include({ concurrency: 4, budget: { maxTurns: 2 }, worker: "process", warnings: [] });
  });

  it("only warn of an unknown key in the shared file", () => {
    world.write(SETTINGS, { concurency: 2, worker: "process", retention: { days: 1 } });
    expect(load().warnings.join("\n")).to.match(
      /"concurency".*concurrency.*\n.*"worker".*pi-subagent-pool\.json.*\n.*"days"/,
    );
  });

  for (const [file, content, message] of [
    [SETTINGS, "", /^CONFIG_ERROR: .*settings\.json/],
    [SETTINGS, '{\n"concurrency": 2\n"tools": []}', /^CONFIG_ERROR: .*line 3/],
    [SETTINGS, " ".repeat(2 ** 20 + 1), /limit of 1 MiB/],
    [SETTINGS, [], /^INVALID_SETTINGS: .*one JSON object/],
    [SETTINGS, { concurrency: 17 }, /concurrency must be a whole number from 1 to 16, not 17/],
    [SETTINGS, { extensions: {} }, /extensions must be a list/],
    [PROJECT, { backgroundWidget: false }, /global setting/],
    [POOL_SETTINGS, { worker: "fibre" }, /worker must be .*"thread".*"process"/],
    [POOL_SETTINGS, { concurrency: 2 }, /"concurrency" belongs in .*pi-extensible-workflows.settings\.json/],
    [POOL_SETTINGS, { workers: 2 }, /"workers" is not known; use worker, memoryLimitMb/],
  ]) {
    it(`refuse with ${message}`, () => {
      world.write(file, content);
      expect(load).to.throw(message);
    });
  }
});
