import { expect } from "chai";
import { catchUp } from "../../lib/frontends/extension/follow-ups/catch-up.ts";
import { Outbox } from "../../lib/frontends/extension/follow-ups/outbox.ts";
import { SubagentError } from "../../lib/shared/errors.ts";

describe("a conversation that is opened again", () => {
  it("forgets a pruned run, but still awaits one that cannot be read now", async () => {
    const errors = { pruned: new SubagentError("RUN_NOT_FOUND", "No such run."), unreadable: new Error("EMFILE") };
    const outbox = new Outbox({ on() {}, appendEntry() {} }, async () => {});
    for (const id of Object.keys(errors)) outbox.track({ id });
    const manager = { settingsAt: () => ({}), describe: (id) => Promise.reject(errors[id]) };
    const subagents = { manager: async () => manager, parent: async () => ({}) };

    await catchUp({ context: {}, subagents, outbox, send() {} });
    expect([...outbox.due.notice]).to.eql(["unreadable"]);
    expect([...outbox.due.usage]).to.eql(["unreadable"]);
  });
});
