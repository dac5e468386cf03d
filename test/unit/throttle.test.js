import { setImmediate as nextTurn } from "node:timers/promises";
import { expect } from "chai";
import { Throttle } from "../../lib/batch/budget/throttle.ts";

const ANSWER = {};
const REFUSAL = { fault: { kind: "wait", waitMs: 0 } };

describe("a batch's throttle", () => {
  it("halves once for a round of 429s, and then widens again", async () => {
    const throttle = new Throttle(16);
    const inFlight = [];
    const sendRequest = () => new Promise((reply) => inFlight.push(reply));
    for (let n = 0; n < 100; n++) void throttle.send(sendRequest, new AbortController().signal);
    const widths = [];
    for (const reply of [REFUSAL, ANSWER, ANSWER, ANSWER, ANSWER, ANSWER]) {
      do await nextTurn();
      while (inFlight.length === 0);
      widths.push(inFlight.length);
      for (const send of inFlight.splice(0)) send(reply);
    }
    expect(widths).to.eql([16, 8, 10, 12, 15, 16]);
  });

  it("sends again after it was closed during a pause", async () => {
    const throttle = new Throttle(1);
    await throttle.send(async () => REFUSAL, new AbortController().signal);
    throttle.close();
    const answer = throttle.send(async () => ANSWER, AbortSignal.timeout(10_000));
    expect(throttle.isSlowed).to.equal(true);
    expect(await answer).to.equal(ANSWER);
  });
});
