import type { Place } from "../../../domain/changes/applied.ts";
import type { LogEntry, RunAndPlace } from "../../../domain/changes/log-entry.ts";
import { commitChain } from "../../../git/commit-chain.ts";
import { refOf } from "../../../store/applies/apply-log.ts";
import { SNAPSHOT_SUBJECT } from "../../../worktrees/own-commits.ts";
import type { ChangedRun, MergeContext } from "../context.ts";
import { placeInTarget, placesOf, refuseIfChanged } from "../places.ts";
import { Integration } from "../queue/integration.ts";
import { type Accepted, type MergeQueue, wasAlreadyThere } from "../queue/queue.ts";
import type { Resolutions } from "../resolution.ts";
import { pathsOf, type Submission, submissionsOf, submissionToApply } from "../submission.ts";
import { AlreadyApplied } from "./already-applied.ts";
import { remindToInstall } from "./install-reminder.ts";
import { changeFiles, type Snapshot, warnOfCaveats } from "./transaction.ts";
import { refusalsForWithheld } from "./withheld.ts";

/** Merges the runs' changes into the user's files, in order and each whole or not at all. */
export async function applyToFiles(runs: ChangedRun[], context: MergeContext): Promise<Resolutions> {
  const alreadyApplied = new AlreadyApplied(runs, context);
  const resolutions = await alreadyApplied.resolutions();
  const applied = runs.filter(({ id }) => resolutions.has(id));
  const due = runs.filter(({ id }) => !resolutions.has(id));

  const allowed = await submissionsOf(due, resolutions, (run) =>
    submissionToApply(run, context, (earlier, saved) => alreadyApplied.hasEarlier(earlier, saved, run)),
  );
  const withheld = await refusalsForWithheld(allowed, context);
  for (const [{ run }, refusal] of withheld) resolutions.set(run.id, refusal);
  const submissions = allowed.filter((submission) => !withheld.has(submission));
  if (submissions.length === 0) return resolutions;
  return new Map([...resolutions, ...(await mergeIntoFiles(submissions, applied, context))]);
}

async function mergeIntoFiles(
  submissions: Submission[],
  applied: ChangedRun[],
  context: MergeContext,
): Promise<Resolutions> {
  const integration = new Integration(submissions, applied, context);
  const { merged, caveats } = await changeFiles(
    {
      paths: () => submissions.flatMap(pathsOf),
      async merge({ tree }) {
        // Since the first check, the user may have made a withheld file, or a repair may have changed one.
        const [refusal] = (await refusalsForWithheld(submissions, context)).values();
        if (refusal) throw new Error(refusal.reason);
        const queue = await integration.mergeOnto(tree);
        return { queue, tree: await queue.merger.tree() };
      },
      dependsOnAllFiles: integration.dependsOnAllFiles,
      async recordsOf({ queue }, snapshot, entry) {
        await refuseIfChanged(queue.accepted, context);
        return { added: await commitForUndo(queue, snapshot, entry, context), removed: [] };
      },
    },
    context,
  );
  const resolutions = integration.resolutionsOf(merged.queue);
  warnOfCaveats(resolutions, merged.queue.accepted, caveats);
  await remindToInstall(resolutions, merged.queue.accepted, context);
  return resolutions;
}

/** Makes a commit for each accepted run, which is what its undo reverses, and says what each record gains. */
async function commitForUndo(
  queue: MergeQueue,
  { tree, head }: Snapshot,
  entry: LogEntry,
  context: MergeContext,
): Promise<RunAndPlace[]> {
  const { git } = context;
  const { accepted } = queue;
  if (accepted.length === 0) return [];
  const start = await git.commit(tree, [head.commit], SNAPSHOT_SUBJECT);
  const planned = accepted.map(({ submission, step }) => ({ ...step, message: `Apply run ${submission.run.id}\n` }));
  const commits = [start, ...(await commitChain(git, start, planned))];
  await git.updateRefs([[refOf(entry), commits.at(-1)]]);

  const places = new Map<Accepted, Place>();
  for (const [position, one] of accepted.entries()) {
    const where = placeInTarget(one.submission.run, head, context);
    const [from = "", to = ""] = commits.slice(position);
    if (wasAlreadyThere(one))
      places.set(one, { kind: "found", ...where, from: one.version.base, to: one.version.theirs });
    else places.set(one, { kind: "written", ...where, entry: entry.id, position, from, to });
  }
  return placesOf(queue, places);
}
