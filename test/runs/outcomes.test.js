import { expect } from "chai";
import { sharedSession } from "../support/session.js";
import { bash, call, inOrder, never } from "../support/steps.ts";
import { POOL_SETTINGS } from "../support/world.ts";

for (const worker of ["thread", "process"]) {
  describe(`outcomes in a ${worker}`, () => {
    const t = sharedSession((world) => void world.write(POOL_SETTINGS, { worker }));
    const earlier = { text: "Let me look.", ...bash("true") };

    for (const [what, last, message, partial] of [
      ["a provider's error", { status: 400, text: "no such luck" }, /no such luck/, "Let me look."],
      ["a cut stream", { text: "Half an ans", end: "cut" }, /./, "Half an ans"],
      ["a length stop with no text", { thinking: "hmm", finish: "length" }, /output limit/, "Let me look."],
    ]) {
      it(`${what} fails the run, and earlier text is not its value`, async () => {
        const run = await t.pi.foreground(t.model.script(earlier, last));
        expect(run).to.include({ state: "failed", partial }).and.not.have.property("value");
        expect(run.error.code).to.equal("AGENT_FAILED");
        expect(run.error.message).to.match(message);
      });
    }

    it("an answer that is empty or cut off is asked for again, a few times", async () => {
      const cut = (text) => ({ text, finish: "length" });
      const outcome = (...steps) => t.pi.foreground(t.model.script(...steps));
      expect((await outcome(cut("Most o"), cut("f it, an"), "d the rest.")).value).to.equal(
        "Most of it, and the rest.",
      );
      expect((await outcome(inOrder("", { thinking: "hmm" }, "At last."))).value).to.equal("At last.");
      const endless = await outcome(..."abcde".split("").map(cut));
      expect([endless.partial, endless.error.message]).to.satisfy(
        ([text, why]) => text === "abcd" && /cut its answer 4 times/.test(why),
      );
      expect((await outcome(inOrder("", " ", ""))).error.message).to.contain("no answer");
    });

    it("a run that Pi's own retry recovers completes", async () => {
      t.world.write("project/.pi/settings.json", { retry: { enabled: true, baseDelayMs: 1 } });
      const { id } = await t.pi.foreground(t.model.script(inOrder({ status: 503 }, "recovered")));
      t.world.remove("project/.pi");
      expect(await t.pi.inspect(id)).to.include({ value: "recovered", attempts: 1 });
    });

    it("inspection shows the last 32 calls, the accounting and a transcript", async () => {
      const reads = { calls: Array.from({ length: 40 }, () => ["read", { path: "README.md" }]) };
      const { id } = await t.pi.foreground(t.model.script(reads, call("read", { path: "missing" }), "done"), {
        label: "reader",
      });
      const run = await t.pi.inspect(id);
      expect(run)
        .to.include({ worker, label: "reader", mode: "foreground" })
        .and.not.have.any.keys("usage", "owner", "partial");
      expect(run.progress.toolCalls.map(({ state }) => state)).to.eql([...Array(31).fill("completed"), "failed"]);
      expect(run.progress.accounting).to.include({ input: 300, output: 30 });
      expect(run.progress.state.tools).to.have.members(["read", "bash", "edit", "write"]);
      const entries = t.world
        .read(run.transcriptPath)
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line));
      expect(entries[0].type).to.equal("session");
      expect(entries.at(-1).message.content[0].text).to.equal("done");
    });

    it("retries add attempts under one ID, and the accounting adds up", async () => {
      const script = t.model.script(
        bash("true"),
        inOrder({ status: 500, text: "first trouble" }, { status: 500 }, "third"),
      );
      const run = await t.pi.inspect((await t.pi.foreground(script, { retries: 5 })).id);
      expect(run).to.include({ value: "third", attempts: 3 });
      expect(run.progress.accounting.input).to.equal(400);
      expect(script.requests[2].users[0]).to.match(/Attempt: 2\nPrevious error: .*first trouble/);
    });

    it("retries run out, and skip errors that cannot pass", async () => {
      for (const [status, requests] of [
        [500, 3],
        [401, 1],
        [404, 1],
      ]) {
        const script = t.model.script({ status });
        expect((await t.pi.foreground(script, { retries: 2 })).state).to.equal("failed");
        expect(script.requests).to.have.length(requests);
      }
    });

    it("timeoutMs applies to each attempt, and may be enormous", async () => {
      const { id } = await t.pi.foreground(t.model.script(never), { timeoutMs: 200, retries: 1 });
      expect(await t.pi.inspect(id)).to.nested.include({ "error.code": "AGENT_TIMEOUT", attempts: 2 });
      expect((await t.pi.foreground(t.model.script("in time"), { timeoutMs: 2 ** 53 })).value).to.equal("in time");
    });
  });
}
