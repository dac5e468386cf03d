// `apply --branch`: a commit for each run, on a branch that starts from HEAD if it is new. No file is touched.
import { commitsOf, inFiles, type Place, withApplied } from "../../../domain/changes/applied.ts";
import type { LogEntry, RunAndPlace } from "../../../domain/changes/log-entry.ts";
import type { RunRecord } from "../../../domain/record.ts";
import { commitChain } from "../../../git/commit-chain.ts";
import { settlePending } from "../../../store/applies/settle-apply.ts";
import type { ChangedRun, MergeContext } from "../context.ts";
import { placesOf, refuseIfChanged, workIn } from "../places.ts";
import { Presence } from "../presence.ts";
import { Integration } from "../queue/integration.ts";
import type { Accepted, MergeQueue } from "../queue/queue.ts";
import { addWarning, type Resolutions, sameForAll } from "../resolution.ts";
import { type Submission, submissionsOf, submissionToApply } from "../submission.ts";
import { commitsHolding, withTrailers } from "../trailers.ts";
import { checkBranch, refuseIfInUse } from "./branch-check.ts";
import { commitHooksOf, skippedHooksWarning } from "./commit-hook.ts";
import { commitMessageOf } from "./commit-message.ts";

/** Adds the runs that the branch lacks, so the command can be repeated. */
export async function applyToBranch(runs: ChangedRun[], name: string, context: MergeContext): Promise<Resolutions> {
  const { git, options } = context;
  const ref = `refs/heads/${name}`;
  const asUser = { ...context, git: await checkBranch(git, name) };
  const tip = await git.resolve(ref);
  const [start, startTree] = (await git.resolveAll([tip ?? "HEAD", `${tip ?? "HEAD"}^{tree}`])) as [string, string];

  const onBranch = await commitsWith(runs, start, context);
  const done = runs.filter(({ id }) => onBranch.has(id));
  const due = runs.filter(({ id }) => !onBranch.has(id));
  if (due.length > 0) await refuseIfInUse(name, context);

  const resolutions = sameForAll(done, { outcome: "already" });
  const hasEarlier = async (earlier: RunRecord, saved: string): Promise<boolean> =>
    earlier.checkout?.saved === saved && (await commitsWith([earlier], start, context)).size > 0;
  const submissions = await submissionsOf(due, resolutions, (run) => submissionToApply(run, context, hasEarlier));
  // The messages come before the merge, so that one which a hook refuses wastes no test and no repair.
  const { messages, warning } = await reviewedMessages(submissions, context);

  const integration = new Integration(submissions, done, context);
  const queue = await integration.mergeOnto(startTree);
  // A new branch is made even if HEAD has all the changes already.
  const movesBranch = queue.accepted.length > 0 || (!tip && done.length > 0);
  if (movesBranch && !options.dryRun) {
    const commits = await commitEach(queue, messages, start, asUser);
    await refuseIfChanged(queue.accepted, context);
    await refuseIfInUse(name, context);
    await moveBranch(ref, { from: tip, to: commits.at(-1) ?? start }, placesIn(queue, commits), asUser);
  }
  if (!options.dryRun) await recordAlreadyCommitted(done, onBranch, context);

  const all = new Map([...resolutions, ...integration.resolutionsOf(queue)]);
  if (warning) for (const { submission } of queue.accepted) addWarning(all, submission.run.id, warning);
  return all;
}

/** By run ID, a commit at or below `tip` that has the run's changes, whether we committed them or the user did. */
async function commitsWith(runs: RunRecord[], tip: string, context: MergeContext): Promise<Map<string, string>> {
  const commits = await commitsHolding(context.git, tip, runs);
  const presence = new Presence(context, `${tip}^{tree}`);
  for (const run of runs.filter(({ id }) => !commits.has(id)))
    for (const place of inFiles(run)) if (await presence.hasCommitted(place)) commits.set(run.id, tip);
  return commits;
}

/** Each submission's message as the user's hook leaves it. The warning names the hooks that cannot be run. */
async function reviewedMessages(
  submissions: Submission[],
  context: MergeContext,
): Promise<{ messages: Map<Submission, string>; warning?: string }> {
  const messages = new Map<Submission, string>();
  if (submissions.length === 0) return { messages };
  const hooks = await commitHooksOf(context);
  for (const submission of submissions) {
    const { id, checkout: worktree } = submission.run;
    const message = withTrailers(await commitMessageOf(submission, context), [{ id, saved: worktree.saved }]);
    messages.set(submission, await hooks.review(message));
  }
  return { messages, warning: skippedHooksWarning(hooks) };
}

/** Resolves to the commit that has each accepted run's changes. A run that changes nothing gets none of its own. */
async function commitEach(
  queue: MergeQueue,
  messages: Map<Submission, string>,
  start: string,
  { git }: MergeContext,
): Promise<string[]> {
  const isChanging = ({ step }: Accepted): boolean => step.differences.length > 0;
  const planned = queue.accepted.filter(isChanging).map((one) => ({
    differences: one.step.differences,
    message: withTrailers(messages.get(one.submission) as string, workIn(one, queue)),
  }));
  const made = (await commitChain(git, start, planned)).values();
  const commits: string[] = [];
  for (const one of queue.accepted)
    commits.push(isChanging(one) ? (made.next().value as string) : (commits.at(-1) ?? start));
  return commits;
}

function placesIn(queue: MergeQueue, commits: string[]): RunAndPlace[] {
  const places = queue.accepted.map((one, at): [Accepted, Place] => [
    one,
    { kind: "committed", saved: one.submission.run.checkout.saved, commit: commits[at] as string },
  ]);
  return placesOf(queue, new Map(places));
}

/** A run that the user brought to the branch counts as committed too. */
function recordAlreadyCommitted(
  runs: ChangedRun[],
  commits: Map<string, string>,
  { store }: MergeContext,
): Promise<void> {
  const amendments = runs
    .filter((run) => commitsOf(run).length === 0)
    .map(({ id, checkout: { saved } }) => ({
      id,
      change: (record: RunRecord) =>
        withApplied(record, { kind: "committed", saved, commit: commits.get(id) as string }),
    }));
  return store.amendAll(amendments);
}

/** The runs count as committed only once git has moved the branch, also if this process is killed. */
async function moveBranch(
  ref: string,
  { from = "", to }: { from: string | undefined; to: string },
  added: RunAndPlace[],
  { git, log, target, store }: MergeContext,
): Promise<void> {
  const entry: LogEntry = { ...(await log.begin(target)), added, change: { kind: "branch", ref, tip: to } };
  try {
    await log.update(entry);
    await git.run(["update-ref", "-m", "subagents apply", ref, to, from]);
  } finally {
    await settlePending(store, target.root);
  }
}
