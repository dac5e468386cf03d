import { expect } from "chai";
import { sharedProvider } from "./setting.js";

const NO_COST = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
const usage = { ...NO_COST, totalTokens: 0, cost: { ...NO_COST, total: 0 } };

const piMessages = {
  api: "pi-messages",
  frame: (event) => `data: ${JSON.stringify(event)}\n\n`,
  events: ({ text, call }) => [
    { type: "start" },
    ...(call
      ? [
          { type: "toolcall_start", id: "1", toolName: call.name },
          { type: "toolcall_end", toolCall: { type: "toolCall", id: "1", name: call.name, arguments: call.args } },
        ]
      : [{ type: "text_start" }, { type: "text_end", content: text }]
    ).map((event) => ({ ...event, contentIndex: 0 })),
    { type: "done", reason: call ? "toolUse" : "stop", usage },
  ],
};

describe("a provider that switches to pay-as-you-go", () => {
  const shared = sharedProvider(piMessages);

  it("is reported in the run's warnings", async () => {
    const from = (pool) => ({ "x-radius-credit-pool": pool });
    const { prompt } = shared.server.script(
      { call: { name: "read", args: { path: "README.md" } }, headers: from("plan") },
      { text: "done", headers: from("payg") },
    );
    const run = await shared.manager.run({ prompt, mode: "foreground" });
    expect(run.value ?? run.error).to.equal("done");
    expect(run.warnings.join()).to.contain("pay-as-you-go");
  });
});
