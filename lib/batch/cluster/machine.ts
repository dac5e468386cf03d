import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { ignore, messageOf } from "../../../protocol/errors.ts";
import { Turnstile } from "../../../protocol/turnstile.ts";
import { unlessAborted, within } from "../../../protocol/waiting.ts";
import type { Manager } from "../../runs/manager.ts";
import type { Parent } from "../../shapes/parent.ts";
import { cloneAt } from "./code.ts";
import { Posting } from "./posting.ts";
import { announce, batchesOn, resign } from "./roster.ts";
import { connect, examine } from "./server.ts";
import { type Premises, Shift } from "./shift.ts";
import { VERSION } from "./wire.ts";
import { tidyUp } from "./workplace.ts";

const LOOK_MS = 250;
/** If the server is away for longer, the tasks go on from their last checkpoints once their leases have run out. */
const HAND_BACK_MS = 15_000;
const RESIGN_MS = 1000;

interface Service {
  url: string;
  manager: Manager;
  parent: Parent;
  concurrency: number;
  runsPerWorker: number;
  say(text: string): void;
}

/** Works on every batch of this repository that the queue has or gets, until the signal aborts. */
export async function serve({ url, ...service }: Service, signal: AbortSignal): Promise<void> {
  const { manager, concurrency, say } = service;
  const clone = await cloneAt(service.parent.cwd, "start the worker in a clone");
  const server = await connect(url, say);
  const slots: Turnstile = new Turnstile(() => slots.inside < concurrency);
  // What fails because the worker is leaving is no news.
  const tell = (text: string): void => void (signal.aborted || say(text));
  const premises: Premises = { ...service, say: tell, name: hostname(), clone, slots, watchers: new Map() };
  manager.on("progress", ({ id }) => premises.watchers.get(id)?.());
  const id = randomUUID();
  const shifts = new Map<string, Shift>();
  const ending = new Set<Promise<unknown>>();

  let lastWarning: string | undefined;
  const warn = (error: unknown): void => {
    if (messageOf(error) !== lastWarning) say(`Warning: ${messageOf(error)}`);
    lastWarning = messageOf(error);
  };
  const end = (shift: Shift, isGone: boolean): void => {
    shifts.delete(shift.posting.name);
    const ended: Promise<unknown> = shift
      .end(isGone)
      .catch(warn)
      .finally(() => ending.delete(ended));
    ending.add(ended);
  };
  const look = async (): Promise<void> => {
    const out = Object.fromEntries([...shifts].flatMap(([name, { out }]) => (out ? [[name, out]] : [])));
    const { identity: repository, has } = clone;
    const presence = { version: VERSION, name: premises.name, repository, has, concurrency, out };
    const [names] = await Promise.all([batchesOn(server, repository), announce(server, id, presence)]);
    for (const name of signal.aborted ? [] : names)
      if (!shifts.has(name)) shifts.set(name, new Shift(new Posting(server, repository, name), premises));
    await Promise.all([...shifts.values()].map(async (shift) => (await shift.look()) || end(shift, true)));
    const share = Math.ceil(concurrency / Math.max(1, [...shifts.values()].filter(({ isWanted }) => isWanted).length));
    for (const shift of shifts.values()) shift.follow(share);
  };

  try {
    await tidyUp(manager.archive).catch(warn);
    for (const warning of (await examine(server)).warnings) say(`Warning: ${warning}`);
    await look();
    say(`Listening on ${server.address} for batches of ${clone.repository.root}, ${concurrency} at a time.`);
    while (await sleep(LOOK_MS, true, { signal }).catch(ignore)) await unlessAborted(signal, look()).catch(warn);
  } finally {
    for (const shift of shifts.values()) end(shift, false);
    await Promise.allSettled([within(RESIGN_MS, resign(server, id)), within(HAND_BACK_MS, Promise.all(ending))]);
    server.redis.disconnect();
  }
}
