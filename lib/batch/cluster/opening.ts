// How a sitting finds its batch on the queue, or puts it there.

import { randomUUID } from "node:crypto";
import { invalid } from "../../input/issues.ts";
import type { Parent } from "../../shapes/parent.ts";
import { snapshotOf } from "../../worktrees/create.ts";
import type { Amount } from "../quotes.ts";
import type { Occasion } from "../venue.ts";
import { type Clone, cloneAt, likelyCommits, offerCode } from "./code.ts";
import { Lookout } from "./lookout.ts";
import { Posting, type Standing } from "./posting.ts";
import { connect, examine, type Server } from "./server.ts";
import { type Header, VERSION } from "./wire.ts";

const CHANGED =
  "Your files have changed since the batch was queued. Its tasks see them as they were, unless you stop it and run it again.";

export interface Opening {
  clone: Clone;
  posting: Posting;
  lookout: Lookout;
  header: Header;
  /** Present if an earlier sitting left the batch on the queue. */
  standing: Standing | undefined;
  warnings: string[];
  /** Until this is called, nothing is changed. */
  carryOut(spentBefore: Amount): Promise<void>;
}

export async function prepareOpening(url: string, occasion: Occasion): Promise<Opening> {
  const unheard = checkGates(occasion.parent);
  const clone = await cloneAt(occasion.parent.cwd, "run the batch without --queue");
  const server = await connect(url, occasion.tell);
  const opening = await prepare(server, clone, occasion).catch((error) => {
    server.redis.disconnect();
    throw error;
  });
  return { ...opening, warnings: [...unheard, ...opening.warnings] };
}

/** A machine has only its own extensions. A conversation's may hold a ban that no other copy of them knows of. */
function checkGates({ gate, tools }: Parent): string[] {
  const seed = gate?.seed();
  const paths = new Set([...(seed?.extensions ?? []), ...(tools.replaced ?? []).map(({ path }) => path)]);
  if (paths.size === 0) return [];
  const problem = `These extensions rule on tool calls here, and cannot on a queue's workers: ${[...paths].join(", ")}`;
  if (seed?.isLive) throw invalid(`${problem}. Run the batch without --queue, or from a shell outside Pi`);
  return [`${problem}. Install them there too.`];
}

async function prepare(server: Server, clone: Clone, occasion: Occasion): Promise<Opening> {
  const { queue, parent, manager, settings, concurrency, tell } = occasion;
  const { address } = server;
  const earlier = queue.posting && new Posting(server, clone.identity, queue.posting.name);
  const lookout = new Lookout(server, clone, tell);
  const [standing, present, { warnings }] = await Promise.all([
    settings.fresh ? undefined : earlier?.read(),
    snapshotOf(clone.repository.root, manager.installation.storageDir),
    examine(server),
    lookout.count(),
  ]);
  // Otherwise a new name, so that no machine takes it for the batch that it knows.
  const posting = (standing && earlier) || new Posting(server, clone.identity, randomUUID());
  const snapshot = standing?.header.snapshot ?? present;
  const { maxCostUsd, maxTokens, keepGoing, retryFailed } = settings;
  const place = { snapshot, prefix: clone.repository.prefix, trusted: !!parent.approved };
  const header: Header = {
    version: VERSION,
    ...place,
    maxCostUsd,
    maxTokens,
    keepGoing,
    retryFailed,
    isRecalled: false,
  };

  if ((await clone.git.changedFiles(snapshot, present)).length > 0) warnings.push(CHANGED);
  if (!standing && queue.posting && queue.posting.address !== address)
    warnings.push(`The batch was last on ${queue.posting.address}. What is still there will not be collected.`);
  if (lookout.absence) warnings.push(lookout.absence);

  const carryOut = async (spentBefore: Amount): Promise<void> => {
    if (earlier !== posting) await earlier?.remove().finally(() => earlier.queue.close());
    // The code goes first, since this process may be gone by the time a worker asks for it.
    await lookout.look(posting, snapshot);
    if (lookout.absence) await offerCode(clone, posting, snapshot, await likelyCommits(clone));
    await queue.notePosting({ name: posting.name, address });
    await posting.open(header, concurrency, spentBefore);
  };
  return { clone, posting, lookout, header, standing, warnings, carryOut };
}
