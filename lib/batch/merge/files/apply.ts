import { existsSync } from "node:fs";
import pLimit from "p-limit";
import { type InFiles, inFiles, type Place, withApplied } from "../../../domain/changes/applied.ts";
import type { LogEntry, RunAndPlace } from "../../../domain/changes/log-entry.ts";
import { isSameRoot } from "../../../domain/changes/worktree.ts";
import type { RunRecord } from "../../../domain/record.ts";
import { shortId } from "../../../domain/views.ts";
import { commitChain } from "../../../git/commit-chain.ts";
import { sharedGit } from "../../../git/git.ts";
import { type Head, readHead } from "../../../git/head.ts";
import { listed } from "../../../shared/text/wording.ts";
import { ApplyLog, refOf } from "../../../store/applies/apply-log.ts";
import { SNAPSHOT_SUBJECT } from "../../../worktrees/own-commits.ts";
import type { ChangedRun, MergeContext, Resolution, Resolutions } from "../context.ts";
import { placesOf, refuseIfChanged } from "../places.ts";
import { Presence } from "../presence.ts";
import { Integration, isFound } from "../queue/integration.ts";
import type { Accepted, MergeQueue } from "../queue/queue.ts";
import { type Entry, entriesOf, entryToApply } from "../submission.ts";
import { commitsHolding } from "../trailers.ts";
import { remindToInstall } from "./install-reminder.ts";
import { changeFiles, type Snapshot, takeSnapshot, warnOfFiles } from "./transaction.ts";
import { refusalsForWithheld } from "./withheld.ts";

const AT_ONCE = 8;

/** Merges the runs' changes into the user's files, in order and each whole or not at all. */
export async function applyToFiles(runs: ChangedRun[], context: MergeContext): Promise<Resolutions> {
  const resolutions: Resolutions = new Map();
  const target = new Target(runs, context);
  const due = await withoutApplied(runs, target, resolutions, context);
  const candidates = await entriesOf(due, resolutions, (run) =>
    entryToApply(run, context, (earlier, saved) => target.hasEarlier(earlier, saved, run)),
  );
  const withheld = await refusalsForWithheld(candidates, context);
  for (const [{ run }, refusal] of withheld) resolutions.set(run.id, refusal);
  const entries = candidates.filter((entry) => !withheld.has(entry));
  if (entries.length === 0) return resolutions;

  const applied = runs.filter(({ id }) => resolutions.get(id)?.outcome === "already");
  const integration = new Integration(entries, applied, context);
  const { merged, untested, stripped } = await changeFiles(
    {
      paths: () => entries.flatMap(pathsOf),
      async merge({ tree, head }) {
        // The user may have made such a file since the check above, or a repair may have changed one.
        const [late] = (await refusalsForWithheld(entries, context)).values();
        if (late) throw new Error(late.reason);
        const queue = await integration.onto(tree);
        return { queue, head, tree: await queue.merger.tree() };
      },
      isTested: integration.dependsOnAllFiles,
      async recordsOf({ queue }, snapshot, logEntry) {
        await refuseIfChanged(queue.accepted, context);
        return { added: await placesAfter(queue, snapshot, logEntry, context), removed: [] };
      },
    },
    context,
  );
  const all = new Map([...resolutions, ...integration.resolutionsOf(merged.queue)]);
  warnOfFiles(all, merged.queue.accepted, { untested, stripped });
  await remindToInstall(all, merged.queue.accepted, context);
  return all;
}

/** The checkout that is applied to, and which runs' changes it has. */
class Target {
  readonly #context: MergeContext;
  readonly #runs: ChangedRun[];
  #files: Promise<string> | undefined;
  #presence: Promise<Presence> | undefined;

  constructor(runs: ChangedRun[], context: MergeContext) {
    this.#runs = runs;
    this.#context = context;
  }

  /** What was recorded when this checkout was given that version of the record's changes. */
  placesIn(record: RunRecord, saved: string, { checkout: worktree }: ChangedRun): InFiles[] {
    const { root } = this.#context.target;
    // A child run's own checkout is its parent's worktree, and the user's once that has gone.
    return inFiles(record, saved).filter(
      (place) => place.root === root || (!place.isElsewhere && worktree.root === root),
    );
  }

  /** Whether git or an apply has brought that version of an earlier run's changes, on which `run` builds. */
  async hasEarlier(earlier: RunRecord, saved: string, run: ChangedRun): Promise<boolean> {
    const isCurrent = earlier.checkout?.saved === saved;
    const isMerged = isCurrent && (await commitsHolding(this.#context.git, "HEAD", [earlier])).size > 0;
    return isMerged || this.hasApplied(earlier, saved, run);
  }

  /** Whether an apply gave the files that version of the record's changes, and they still have it. */
  async hasApplied(record: RunRecord, saved: string, run: ChangedRun): Promise<boolean> {
    for (const place of this.placesIn(record, saved, run)) if (await this.stillHas(place)) return true;
    return false;
  }

  /** Whether the changes were applied in another checkout, and a commit made there has brought them to this one. */
  async hasPulled(run: ChangedRun, { commit }: Head): Promise<boolean> {
    const context = this.#context;
    for (const place of inFiles(run).filter(({ root }) => root !== context.target.root)) {
      // Only that checkout's repository has the commits which record the apply.
      const git = sharedGit(place);
      const tree = existsSync(place.commonDir) && (await git.resolve(`${commit}^{tree}`));
      if (!tree) continue;
      const there = new Presence({ ...context, git, log: new ApplyLog(context.store, place.root) }, tree);
      if ((await there.hasCommitted(place)) && !(await this.#hasUncommitted(run, commit))) return true;
    }
    return false;
  }

  async #hasUncommitted({ changes }: ChangedRun, head: string): Promise<boolean> {
    const modified = await this.#context.git.changedFiles(head, await this.#filesNow());
    return modified.some((path) => changes.files.includes(path));
  }

  async stillHas(place: InFiles): Promise<boolean> {
    return !isSameRoot(place, this.#context.target) || (await this.#presenceNow()).has(place);
  }

  /** The files from which the user has taken the run's changes out again, although others still have them. */
  async takenOut(run: ChangedRun): Promise<string[]> {
    const place = inFiles(run).findLast((place) => isSameRoot(place, this.#context.target));
    return place ? (await this.#presenceNow()).takenOut(place) : [];
  }

  #presenceNow(): Promise<Presence> {
    this.#presence ??= this.#filesNow().then((tree) => new Presence(this.#context, tree));
    return this.#presence;
  }

  #filesNow(): Promise<string> {
    this.#files ??= takeSnapshot(
      this.#context,
      this.#runs.flatMap(({ changes }) => changes.files),
    ).then(({ tree }) => tree);
    return this.#files;
  }
}

/** Sets aside the runs that the files have been given: by an apply, or by git with a branch that holds them. */
async function withoutApplied(
  runs: ChangedRun[],
  target: Target,
  resolutions: Resolutions,
  context: MergeContext,
): Promise<ChangedRun[]> {
  const { git, store, options } = context;
  const [merged, head] = await Promise.all([commitsHolding(git, "HEAD", runs), readHead(git)]);
  const byGit: RunAndPlace[] = [];
  const gone: ChangedRun[] = [];
  await pLimit(AT_ONCE).map(runs, async (run) => {
    const { base, saved } = run.checkout;
    const commit = merged.get(run.id);
    if (await target.hasApplied(run, saved, run))
      return resolutions.set(run.id, appliedBefore(run, await target.takenOut(run)));
    if (commit) {
      const found: InFiles = { kind: "found", ...placeIn(run, head, context), from: base, to: saved };
      // The user may have reverted the commit. A repaired run's own change says nothing about that.
      if (run.repairedBy || (await target.stillHas(found))) {
        byGit.push([run.id, found]);
        const reason = `Your branch has its changes, from commit ${commit.slice(0, 8)}.`;
        return resolutions.set(run.id, { outcome: "already", reason, isFound: true });
      }
    }
    if (options.into && (await target.hasPulled(run, head))) {
      const reason = "That checkout has its changes, from a commit of yours.";
      return resolutions.set(run.id, { outcome: "already", reason });
    }
    if (commit || target.placesIn(run, saved, run).some(({ branch }) => branch === head.branch)) gone.push(run);
    return undefined;
  });

  // If the rest of a batch is still there, the user has taken these runs out by hand.
  for (const { id } of options.isBatch && resolutions.size > 0 ? gone : []) {
    const reason = `Its changes have since been taken out of your files. To apply them again: subagents apply ${shortId(id)}`;
    resolutions.set(id, { outcome: "already", reason });
  }
  if (!options.dryRun)
    await store.amendAll(byGit.map(([id, place]) => ({ id, change: (record) => withApplied(record, place) })));
  return runs.filter(({ id }) => !resolutions.has(id));
}

function appliedBefore({ id }: ChangedRun, takenOut: string[]): Resolution {
  if (takenOut.length === 0) return { outcome: "already" };
  const remedy = `To have them whole: subagents undo ${shortId(id)}, and then apply it again.`;
  return { outcome: "already", reason: `Its changes have since been taken out of ${listed(takenOut)}. ${remedy}` };
}

/** Makes a commit for each accepted run, which is what its undo reverses, and says what each record gains. */
async function placesAfter(
  { accepted, contained }: MergeQueue,
  { tree, head }: Snapshot,
  logEntry: LogEntry,
  context: MergeContext,
): Promise<RunAndPlace[]> {
  const { git } = context;
  if (accepted.length === 0) return [];
  const start = await git.commit(tree, [head.commit], SNAPSHOT_SUBJECT);
  const planned = accepted.map(({ entry, step }) => ({ ...step, message: `Apply run ${entry.run.id}\n` }));
  const commits = [start, ...(await commitChain(git, start, planned))];
  await git.updateRefs([[refOf(logEntry), commits.at(-1)]]);

  const places = new Map<Accepted, Place>();
  for (const [position, one] of accepted.entries()) {
    const where = placeIn(one.entry.run, head, context);
    const [from = "", to = ""] = commits.slice(position);
    const written: Place = { kind: "written", ...where, entry: logEntry.id, position, from, to };
    places.set(
      one,
      isFound(one) ? { kind: "found", ...where, from: one.version.base, to: one.version.theirs } : written,
    );
  }
  return placesOf({ accepted, contained }, places);
}

function placeIn(
  { checkout: worktree }: ChangedRun,
  { branch }: Head,
  { target: { root, rootId, commonDir }, options }: MergeContext,
): Omit<InFiles, "kind" | "from" | "to"> {
  return {
    root,
    rootId,
    commonDir,
    branch,
    saved: worktree.saved,
    isElsewhere: !!options.into && root !== worktree.root,
  };
}

function pathsOf({ versions }: Entry): string[] {
  return versions.flatMap(({ differences }) => differences.map(({ path }) => path));
}
