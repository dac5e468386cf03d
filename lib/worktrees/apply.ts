import { readFile, rename, rm, writeFile } from "node:fs/promises";
import pLimit from "p-limit";
import * as v from "valibot";
import type { Changes, Checkout } from "../domain/checkout.ts";
import { ignore, messageOf, SubagentError } from "../shared/errors.ts";
import { Git } from "./git.ts";
import { Merger } from "./merge.ts";
import { Preflight } from "./preflight.ts";
import { ChangedMeanwhile, Replacement } from "./replace.ts";
import { currentFiles } from "./snapshot.ts";

const MOST_ROUNDS = 5;
const AT_ONCE = 8;

/** The trees that an apply leads between. It is beside each of its runs' patches before the first file changes. */
const Journal = v.object({ from: v.string(), to: v.string() });
type Journal = v.InferOutput<typeof Journal>;

/** One run's changes. */
export interface Work {
  checkout: Checkout;
  changes: Changes;
  /** Records that they have been applied. */
  commit(): Promise<void>;
}

export type Refusals = Map<Work, SubagentError>;

interface Merged {
  journal: Journal;
  accepted: Work[];
  refusals: Refusals;
}

/**
 * Merges each run's changes into the parent's files, in order and whole or not at all, and never touches its index.
 * Call it with the checkout's lock. If it is cut short, the next call finishes the job.
 */
export async function applyChanges(root: string, works: Work[]): Promise<Refusals> {
  const git = new Git(root);
  const limit = pLimit(AT_ONCE);
  for (let round = 1; ; round++) {
    let replacement: Replacement | undefined;
    let merged: Merged;
    try {
      replacement = await Replacement.begin(git);
      merged = await mergeWithFiles(git, works);
      const { journal, accepted } = merged;
      await replacement.prepare(journal.from, journal.to);
      await limit.map(accepted, (work) => writeJournal(work, journal));
      await replacement.carryOut();
    } catch (cause) {
      if (cause instanceof ChangedMeanwhile && round < MOST_ROUNDS) continue;
      return new Map(
        await limit.map(works, async (work) => [work, refusal(cause, await readJournal(git, work))] as const),
      );
    } finally {
      await replacement?.tidy();
    }
    await limit.map(merged.accepted, (work) => work.commit().then(() => rm(journalOf(work))));
    return merged.refusals;
  }
}

/** What `applyChanges` would refuse. No file changes. */
export async function foreseeRefusals(root: string, works: Work[]): Promise<Refusals> {
  return (await mergeWithFiles(new Git(root), works)).refusals;
}

/** The files are read once, and each run is merged onto the last in git's store alone. */
async function mergeWithFiles(git: Git, works: Work[]): Promise<Merged> {
  const limit = pLimit(AT_ONCE);
  const found = await limit.map(works, async (work) => ({ work, begun: await readJournal(git, work) }));
  // Runs that began together are finished together.
  const groups = Map.groupBy(found, ({ work, begun }) => (begun ? JSON.stringify(begun) : work));
  const refusals: Refusals = new Map();
  const readable = await limit.map(groups.values(), async (group) => {
    const { work, begun } = group[0] as (typeof found)[number];
    const { from: base, to: theirs } = begun ?? {
      from: work.checkout.base as string,
      to: work.checkout.saved as string,
    };
    const refuse = (cause: unknown): void => {
      for (const member of group) refusals.set(member.work, refusal(cause, begun));
    };
    const differences = await git.differences(base, theirs).catch(refuse);
    // What was begun has its renames worked out. Each of its files is now as on one side or the other.
    return differences ? [{ base, theirs, differences, findsRenames: !begun, work, refuse }] : [];
  });
  const changes = readable.flat();
  const { tree: from } = await currentFiles(git, { evenIfIgnored: changes.flatMap(({ differences }) => differences) });
  const [merger, preflight] = [new Merger(git, from), new Preflight(git.cwd)];
  for (const { work, refuse, ...change } of changes) {
    const conflicts = await merger.add(change, (differences) => preflight.clear(differences)).catch(refuse);
    const remedy = `Commit your edits and merge the branch ${work.changes.branch} by hand`;
    if (conflicts) refuse(`${remedy}, since the changes conflict with your tree in ${conflicts.join(", ")}`);
  }
  return {
    journal: { from, to: await merger.tree() },
    accepted: works.filter((work) => !refusals.has(work)),
    refusals,
  };
}

function refusal(cause: unknown, begun: Journal | undefined): SubagentError {
  const state = begun
    ? "Some of the files may be new already, and applying again does the rest."
    : "Nothing was changed.";
  return new SubagentError("WORKTREE_FAILED", `${messageOf(cause)}. ${state}`, { cause });
}

function journalOf({ changes }: Work): string {
  return `${changes.patch}.applying`;
}

async function writeJournal(work: Work, journal: Journal): Promise<void> {
  const path = journalOf(work);
  await writeFile(`${path}.new`, JSON.stringify(journal), { mode: 0o600, flush: true });
  await rename(`${path}.new`, path);
}

/** Nothing refers to its trees, so git may have collected them since. */
async function readJournal(git: Git, work: Work): Promise<Journal | undefined> {
  const text = await readFile(journalOf(work), "utf8").catch(ignore);
  const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), Journal), text);
  if (!parsed.success) return undefined;
  const trees = await Promise.all(Object.values(parsed.output).map((tree) => git.resolve(`${tree}^{tree}`)));
  return trees.every(Boolean) ? parsed.output : undefined;
}
