import { setImmediate as nextTurn } from "node:timers/promises";
import { expect } from "chai";
import { batchingPort } from "../../lib/shared/batching-port.ts";

describe("the batching port", () => {
  it("arrive once each and in order, in few sends, by the next turn", async () => {
    const [sends, received] = [[], []];
    let deliver;
    const port = batchingPort({
      send(messages) {
        sends.push(messages.length);
        deliver(messages);
      },
      listen(receive) {
        deliver = receive;
      },
    });
    port.listen((message) => received.push(message));
    const messages = Array.from({ length: 70 }, (_, n) => n);
    for (const message of messages) port.send(message);
    await nextTurn();
    expect([received, sends]).to.eql([messages, [32, 32, 6]]);
  });
});
