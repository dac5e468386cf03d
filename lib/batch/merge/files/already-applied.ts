// Finds the runs whose changes the target's files have already. They may have come by an apply, with a branch that the
// user merged, or by a pull from another checkout. The user may also have taken them out again.

import { existsSync } from "node:fs";
import pLimit from "p-limit";
import { type InFiles, inFiles, withApplied } from "../../../domain/changes/applied.ts";
import { isSameRoot } from "../../../domain/changes/worktree.ts";
import type { RunRecord } from "../../../domain/record.ts";
import { shortId } from "../../../domain/views.ts";
import { sharedGit } from "../../../git/git.ts";
import { type Head, readHead } from "../../../git/head.ts";
import { listed } from "../../../shared/text/wording.ts";
import { ApplyLog } from "../../../store/applies/apply-log.ts";
import type { Amendment } from "../../../store/database/database.ts";
import type { ChangedRun, MergeContext } from "../context.ts";
import { placeInTarget } from "../places.ts";
import { Presence } from "../presence.ts";
import type { Resolution, Resolutions } from "../resolution.ts";
import { commitsHolding } from "../trailers.ts";
import { takeSnapshot } from "./transaction.ts";

const AT_ONCE = 8;

type Finding =
  /** The files have the changes. `place` is what the run's record has yet to be told. */
  | { kind: "present"; resolution: Resolution; place?: InFiles }
  /** They had the changes on this branch, and no longer do. */
  | { kind: "takenOut" }
  | { kind: "neverApplied" };

export class AlreadyApplied {
  readonly #runs: ChangedRun[];
  readonly #context: MergeContext;
  #files: Promise<string> | undefined;
  #presence: Promise<Presence> | undefined;

  constructor(runs: ChangedRun[], context: MergeContext) {
    this.#runs = runs;
    this.#context = context;
  }

  /** An "already" for each run that is not to be applied again. Records the places that were not known. */
  async resolutions(): Promise<Resolutions> {
    const { git, store, options } = this.#context;
    const [commits, head] = await Promise.all([commitsHolding(git, "HEAD", this.#runs), readHead(git)]);
    const findings = await pLimit(AT_ONCE).map(this.#runs, async (run) => ({
      id: run.id,
      finding: await this.#examine(run, head, commits.get(run.id)),
    }));

    // If the rest of a batch is still there, the user has taken the other runs out by hand.
    const leavesOut = options.isBatch && findings.some(({ finding }) => finding.kind === "present");
    const resolutions: Resolutions = new Map();
    const amendments: Amendment[] = [];
    for (const { id, finding } of findings) {
      if (finding.kind === "takenOut" && leavesOut) resolutions.set(id, takenOutByHand(id));
      if (finding.kind !== "present") continue;
      const { resolution, place } = finding;
      resolutions.set(id, resolution);
      if (place) amendments.push({ id, change: (record) => withApplied(record, place) });
    }
    if (!options.dryRun) await store.amendAll(amendments);
    return resolutions;
  }

  /** Whether git or an apply has brought that version of an earlier run's changes, on which `run` builds. */
  async hasEarlier(earlier: RunRecord, saved: string, run: ChangedRun): Promise<boolean> {
    const isCurrent = earlier.checkout?.saved === saved;
    const isMerged = isCurrent && (await commitsHolding(this.#context.git, "HEAD", [earlier])).size > 0;
    return isMerged || this.#stillHasAny(this.#placesHere(earlier, saved, run));
  }

  /** `commit` is one in HEAD's history that brought the run's changes. */
  async #examine(run: ChangedRun, head: Head, commit: string | undefined): Promise<Finding> {
    const { base, saved } = run.checkout;
    const places = this.#placesHere(run, saved, run);
    if (await this.#stillHasAny(places))
      return { kind: "present", resolution: appliedBefore(run.id, await this.#filesTakenOut(run)) };
    if (commit) {
      const place: InFiles = { kind: "found", ...placeInTarget(run, head, this.#context), from: base, to: saved };
      // The user may have reverted the commit. A repaired run's own change says nothing about that.
      if (run.repairedBy || (await this.#stillHas(place))) {
        const reason = `Your branch has its changes, from commit ${commit.slice(0, 8)}.`;
        return { kind: "present", resolution: { outcome: "already", reason, isFound: true }, place };
      }
    }
    if (this.#context.into && (await this.#hasPulled(run, head))) {
      const reason = "That checkout has its changes, from a commit of yours.";
      return { kind: "present", resolution: { outcome: "already", reason } };
    }
    const wasOnThisBranch = commit || places.some(({ branch }) => branch === head.branch);
    return { kind: wasOnThisBranch ? "takenOut" : "neverApplied" };
  }

  /** What was recorded when the target was given that version of the record's changes. */
  #placesHere(record: RunRecord, saved: string, { checkout: worktree }: ChangedRun): InFiles[] {
    const { root } = this.#context.target;
    // A child run's own checkout is its parent's worktree, and the user's once that has gone.
    const isOwnCheckout = worktree.root === root;
    return inFiles(record, saved).filter((place) => place.root === root || (isOwnCheckout && !place.isElsewhere));
  }

  async #stillHasAny(places: InFiles[]): Promise<boolean> {
    for (const place of places) if (await this.#stillHas(place)) return true;
    return false;
  }

  /** A place in a worktree that has gone cannot be compared with the files, so then the record stands. */
  async #stillHas(place: InFiles): Promise<boolean> {
    return !isSameRoot(place, this.#context.target) || (await this.#presenceNow()).has(place);
  }

  /** Whether the changes were applied in another checkout, and a commit made there has brought them to this one. */
  async #hasPulled(run: ChangedRun, { commit }: Head): Promise<boolean> {
    const { store, target } = this.#context;
    for (const place of inFiles(run).filter(({ root }) => root !== target.root)) {
      // Only that checkout's repository has the commits which record the apply.
      const git = sharedGit(place);
      const tree = existsSync(place.commonDir) && (await git.resolve(`${commit}^{tree}`));
      if (!tree) continue;
      const there = new Presence({ git, log: new ApplyLog(store, place.root) }, tree);
      if ((await there.hasCommitted(place)) && !(await this.#hasUncommitted(run, commit))) return true;
    }
    return false;
  }

  async #hasUncommitted({ changes }: ChangedRun, head: string): Promise<boolean> {
    const modified = await this.#context.git.changedFiles(head, await this.#filesNow());
    return modified.some((path) => changes.files.includes(path));
  }

  /** The files from which the user has taken the run's changes out again, although others still have them. */
  async #filesTakenOut(run: ChangedRun): Promise<string[]> {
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

function appliedBefore(id: string, takenOut: string[]): Resolution {
  if (takenOut.length === 0) return { outcome: "already" };
  const remedy = `To have them whole: subagents undo ${shortId(id)}, and then apply it again.`;
  return { outcome: "already", reason: `Its changes have since been taken out of ${listed(takenOut)}. ${remedy}` };
}

function takenOutByHand(id: string): Resolution {
  const remedy = `To apply them again: subagents apply ${shortId(id)}`;
  return { outcome: "already", reason: `Its changes have since been taken out of your files. ${remedy}` };
}
