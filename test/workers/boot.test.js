import { expect } from "chai";
import { findSdk, installationOf } from "../../lib/pi/installation.ts";
import { EDITS, editChunks } from "../../workers/boot/deferrals.ts";
import { sharedPi } from "../support/hooks.js";
import { call, echoTool } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

/** Reaches what a worker leaves unbuilt through Pi's exports, as any extension may. */
const SURVEY = `import { writeFileSync } from "node:fs";
import * as ai from "@earendil-works/pi-ai";
import * as sdk from "@earendil-works/pi-coding-agent";
import * as tui from "@earendil-works/pi-tui";

async function survey(context) {
  const modelsPath = process.env.HOME + "/bad-models.json";
  writeFileSync(modelsPath, '{ "providers": { "mine": { "models": 1 } } }');
  const input = new tui.Input();
  for (const key of ["one two 👩‍👩‍👧", "\\x7f", "\\x17"]) input.handleInput(key);
  const packages = new sdk.DefaultPackageManager({ cwd: context.cwd, agentDir: context.cwd, settingsManager: sdk.SettingsManager.inMemory() });
  return {
    hasHttpClient: process.moduleLoadList.includes("NativeModule http2"),
    exports: [ai, sdk, tui].map((module) => Object.keys(module)),
    isSameClass: context.sessionManager instanceof sdk.SessionManager,
    width: tui.visibleWidth("é👩‍👩‍👧字"),
    edited: input.getValue(),
    highlighted: sdk.highlightCode("def f(): return 1", "python"),
    frontmatter: sdk.parseFrontmatter("---\\nlist: [1, 2]\\n---\\nBody").frontmatter,
    sources: ["npm:thing@^1.2.3", "git:github.com/some/thing@v1"].map((source) => packages.parseSource(source)),
    models: (await sdk.ModelRuntime.create({ modelsPath })).getError(),
  };
}

export default (pi) => pi.registerTool({
  name: "survey", description: "x", parameters: { type: "object" },
  execute: async (_id, _args, _signal, _update, context) => ({ content: [{ type: "text", text: JSON.stringify(await survey(context)) }] }),
});`;

describe("what a worker leaves unbuilt of Pi", () => {
  it("is all found in the Pi that we develop against", async () => {
    const [entry] = installationOf(await findSdk(), {}).workerModules;
    const chunks = [...editChunks(entry).values()];
    expect(EDITS.filter(([, to]) => !chunks.some((bytes) => bytes.includes(to)))).to.eql([]);
  });

  it("is nothing, where there is no bundle", async () => {
    const [, unbundled] = installationOf(await findSdk(), {}).workerModules;
    expect([editChunks(unbundled).size, editChunks("file:///no/such/pi.js").size]).to.eql([0, 0]);
  });

  describe("in use", () => {
    const t = sharedPi((world) => void world.write("agent/extensions/survey.ts", SURVEY));

    for (const worker of ["thread", "process"]) {
      it(`gives an extension in a ${worker} what it gives one in Pi`, async () => {
        t.world.write(POOL_SETTINGS, { worker });
        const [inPi] = await t.pi.calls([["survey", {}]]);
        const expected = JSON.parse(inPi.text);
        expect(expected).to.include({ hasHttpClient: true, isSameClass: true, width: 5, edited: "one " });
        expect(expected.models).to.include("providers.mine.models");
        const { value } = await t.pi.foreground(t.model.script(call("survey", {}), echoTool));
        expect(JSON.parse(value)).to.eql({ ...expected, hasHttpClient: false });
      });
    }

    it("keeps the settings of its own process from a run's commands", async () => {
      const command = "env | grep -cE '^(MALLOC_|NODE_COMPILE_CACHE)'; true";
      for (const worker of ["thread", "process"]) {
        t.world.write(POOL_SETTINGS, { worker });
        const { value } = await t.pi.foreground(t.model.script(call("bash", { command }), echoTool));
        expect(value.trim()).to.equal("0");
      }
    });
  });
});
