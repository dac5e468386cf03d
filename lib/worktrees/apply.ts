import { readFile, rename, rm, writeFile } from "node:fs/promises";
import pLimit from "p-limit";
import * as v from "valibot";
import type { Changes } from "../domain/checkout.ts";
import { ignore, messageOf, SubagentError } from "../shared/errors.ts";
import { Git } from "./git.ts";
import { Merger } from "./merge.ts";
import { Preflight } from "./preflight.ts";
import { ChangedMeanwhile, Replacement } from "./replace.ts";
import { currentFiles } from "./snapshot.ts";

const MOST_ROUNDS = 5;
const AT_ONCE = 8;

/** The trees before and after an apply. It is written beside each run's patch before any file changes. */
const ApplyJournal = v.object({ from: v.string(), to: v.string() });
type ApplyJournal = v.InferOutput<typeof ApplyJournal>;

/** One run's changes. */
export interface RunChanges {
  /** The commits that the changes lead from and to. */
  base: string;
  saved: string;
  /** The saved commits of other unapplied runs that these changes contain, newest first. */
  includes: string[];
  changes: Changes;
  /** Records that the changes have been applied. */
  commit(): Promise<void>;
}

export type ApplyRefusals = Map<RunChanges, SubagentError>;

interface ApplyPlan {
  journal: ApplyJournal;
  accepted: RunChanges[];
  refusals: ApplyRefusals;
}

/**
 * Merges each run's changes into the parent's files, in order and each whole or not at all, and never touches the
 * index. The caller must hold the repository lock. If the apply is interrupted, the next call completes it.
 */
export async function applyChanges(root: string, works: RunChanges[]): Promise<ApplyRefusals> {
  const git = new Git(root);
  const limit = pLimit(AT_ONCE);
  for (let round = 1; ; round++) {
    let replacement: Replacement | undefined;
    let merged: ApplyPlan;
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
    // A run that includes another writes that one's record too, so those commits must not overlap.
    const hasIncludes = merged.accepted.some(({ includes }) => includes.length > 0);
    await pLimit(hasIncludes ? 1 : AT_ONCE).map(merged.accepted, (work) =>
      work.commit().then(() => rm(journalOf(work))),
    );
    return merged.refusals;
  }
}

/** A dry run of `applyChanges`: returns what it would refuse, and changes no file. */
export async function dryRunApply(root: string, works: RunChanges[]): Promise<ApplyRefusals> {
  return (await mergeWithFiles(new Git(root), works)).refusals;
}

/** Reads the checkout's files once, then merges each run onto the previous result, using only git objects. */
async function mergeWithFiles(git: Git, works: RunChanges[]): Promise<ApplyPlan> {
  const limit = pLimit(AT_ONCE);
  const found = await limit.map(works, async (work) => ({ work, interrupted: await readJournal(git, work) }));
  // Runs from the same interrupted apply share a journal, and are completed as one change.
  const groups = Map.groupBy(found, ({ work, interrupted }) => (interrupted ? JSON.stringify(interrupted) : work));
  const refusals: ApplyRefusals = new Map();
  const readable = await limit.map(groups.values(), async (group) => {
    const { work, interrupted } = group[0] as (typeof found)[number];
    const { from: base, to: theirs } = interrupted ?? { from: work.base, to: work.saved };
    const refuse = (cause: unknown): void => {
      for (const member of group) refusals.set(member.work, refusal(cause, interrupted));
    };
    const differences = await git.differences(base, theirs).catch(refuse);
    // A journal's renames are already resolved, and each of its files is in either the old or the new state.
    return differences ? [{ base, theirs, differences, findsRenames: !interrupted, work, refuse }] : [];
  });
  const changes = readable.flat();
  const { tree: from } = await currentFiles(git, { evenIfIgnored: changes.flatMap(({ differences }) => differences) });
  const [merger, preflight] = [new Merger(git, from), new Preflight(git.cwd)];
  const merged = new Set<string>();
  for (const { work, refuse, ...change } of changes) {
    if (merged.has(work.saved)) continue;
    const base = change.findsRenames && work.includes.find((commit) => merged.has(commit));
    if (base) Object.assign(change, { base, differences: await git.differences(base, work.saved) });
    const conflicts = await merger.add(change, (differences) => preflight.clear(differences)).catch(refuse);
    const remedy = `Commit your edits and merge the branch ${work.changes.branch} by hand`;
    if (conflicts) refuse(`${remedy}, since the changes conflict with your tree in ${conflicts.join(", ")}`);
    if (!refusals.has(work)) for (const commit of [work.saved, ...work.includes]) merged.add(commit);
  }
  return {
    journal: { from, to: await merger.tree() },
    accepted: works.filter((work) => !refusals.has(work)),
    refusals,
  };
}

function refusal(cause: unknown, interrupted: ApplyJournal | undefined): SubagentError {
  const state = interrupted
    ? "Some of the files may be new already, and applying again does the rest."
    : "Nothing was changed.";
  return new SubagentError("WORKTREE_FAILED", `${messageOf(cause)}. ${state}`, { cause });
}

function journalOf({ changes }: RunChanges): string {
  return `${changes.patch}.applying`;
}

async function writeJournal(work: RunChanges, journal: ApplyJournal): Promise<void> {
  const path = journalOf(work);
  await writeFile(`${path}.new`, JSON.stringify(journal), { mode: 0o600, flush: true });
  await rename(`${path}.new`, path);
}

/** Reads an interrupted apply's journal. It is ignored if git has garbage-collected its trees, which have no ref. */
async function readJournal(git: Git, work: RunChanges): Promise<ApplyJournal | undefined> {
  const text = await readFile(journalOf(work), "utf8").catch(ignore);
  const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), ApplyJournal), text);
  if (!parsed.success) return undefined;
  const trees = await Promise.all(Object.values(parsed.output).map((tree) => git.resolve(`${tree}^{tree}`)));
  return trees.every(Boolean) ? parsed.output : undefined;
}
