// The links between a manager and its own workers and helpers, over comlink. Sockets are in `system/rpc`.

import type { ChildProcess } from "node:child_process";
import { deserialize, serialize } from "node:v8";
import type { MessagePort } from "node:worker_threads";
import { type Endpoint, expose, wrap } from "comlink";

export interface Port {
  send(message: unknown): void;
  listen(receive: (message: unknown) => void): void;
}

/**
 * Serialises each message, so that the pool's process can forward it unparsed and an unreadable one reaches `lost`.
 * Left to Node, such a message would throw uncatchably, or be dropped and leave its call pending for ever.
 */
export function asBytes(port: Port, lost: (error: unknown) => void): Port {
  const read = (bytes: unknown): unknown => {
    try {
      return deserialize(bytes as Uint8Array);
    } catch (error) {
      lost(error);
      return undefined;
    }
  };
  return {
    send: (message) => port.send(serialize(message)),
    listen: (receive) => port.listen((bytes) => receive(read(bytes))),
  };
}

export function threadPort(port: MessagePort): Port {
  return { send: (message) => port.postMessage(message), listen: (receive) => port.on("message", receive) };
}

/** Multiplexes numbered channels over one port. */
export function channelsOf(port: Port): (channel: number) => Port & { close(): void } {
  const listeners = new Map<number, (message: unknown) => void>();
  port.listen((sent) => {
    const [channel, message] = sent as [number, unknown];
    listeners.get(channel)?.(message);
  });
  return (channel) => ({
    send: (message) => port.send([channel, message]),
    listen: (receive) => listeners.set(channel, receive),
    close: () => listeners.delete(channel),
  });
}

/** The port of an IPC channel, from either end. A message to a process that has gone is dropped. */
export function ipcPort(peer: ChildProcess | NodeJS.Process): Port {
  const send = (peer as ChildProcess).send?.bind(peer);
  return {
    send(message) {
      // Without a callback, a failure would be an "error" event.
      if (peer.connected) send(message as object, () => {});
    },
    listen: (receive) => peer.on("message", receive),
  };
}

/** Serves `local` on the port and returns a proxy for the peer. Keep it: comlink disconnects when it is collected. */
export function connect<Local, Other>(port: Port, local: Local): Other {
  const listeners: ((event: { data: unknown }) => void)[] = [];
  port.listen((data) => {
    for (const listener of listeners) listener({ data });
  });
  const endpoint = {
    postMessage: (message: unknown) => port.send(message),
    addEventListener: (_type: string, listener: (typeof listeners)[number]) => listeners.push(listener),
    removeEventListener: () => {},
  } as unknown as Endpoint;
  expose(local, endpoint);
  return wrap(endpoint) as Other;
}
