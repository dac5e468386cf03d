// What crosses a socket: one line of JSON for each of birpc's messages, under the key `rpc`.

import type { Socket } from "node:net";
import type { ChannelOptions } from "birpc";
import * as v from "valibot";
import { onLines } from "../../shared/text/lines.ts";

/** birpc checks nothing, and would spread arguments such as `{"length": 1e8}`, which blocks this process for seconds. */
const Call = v.object({ t: v.literal("q"), i: v.string(), m: v.string(), a: v.strictTuple([v.unknown()]) });
const Answer = v.object({ t: v.literal("s"), i: v.string(), r: v.optional(v.unknown()), e: v.optional(v.unknown()) });
const Message = v.object({ rpc: v.variant("t", [Call, Answer]) });
/** A call from release 0.2.0, whose Pi may still be running after an update. */
const OutdatedCall = v.object({ id: v.string(), type: v.literal("APPLY") });
const Line = v.pipe(v.string(), v.parseJson(), v.union([Message, OutdatedCall]));

const OUTDATED = "CONFIG_ERROR: pi-subagent-pool was updated after this process started. Restart Pi.";

/** Anything that is not a message ends the connection. A message to a process that has gone is dropped. */
export function channelOver(socket: Socket): ChannelOptions {
  const send = (line: object): void => {
    if (socket.writable) socket.write(`${JSON.stringify(line)}\n`);
  };
  const hangUp = (): void => {
    socket.destroy();
  };
  return {
    post: (message) => send({ rpc: message }),
    on(receive: (message: unknown) => Promise<void> | void) {
      onLines(socket, (text) => {
        const { success, output: line } = v.safeParse(Line, text);
        if (!success || socket.destroyed) hangUp();
        // birpc's listener rejects if it cannot make sense of a message.
        else if ("rpc" in line) receive(line.rpc)?.catch(hangUp);
        else send(refusalOf(line));
      });
    },
  };
}

/** An error in the form that 0.2.0 reads. If we only hung up, it would tell its user to try again. */
function refusalOf({ id }: v.InferOutput<typeof OutdatedCall>): object {
  return { id, type: "HANDLER", name: "throw", value: { isError: true, value: { message: OUTDATED } } };
}
