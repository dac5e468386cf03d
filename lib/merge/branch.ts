// `apply --branch`: a commit for each run, on top of the user's HEAD. The user's files and index are not touched.
import { type Applied, commitsOf } from "../domain/applied.ts";
import type { LogEntry, RunAndPlace } from "../domain/log-entry.ts";
import type { RunRecord } from "../domain/record.ts";
import { nameOf } from "../domain/views.ts";
import { invalid } from "../input/issues.ts";
import type { Manager } from "../runs/manager.ts";
import { ignore } from "../shared/errors.ts";
import { oneLine, plain } from "../text/plain.ts";
import { clip } from "../text/wording.ts";
import { commitChain, type PlannedCommit } from "../worktrees/commit-chain.ts";
import { type Git, IDENTITY } from "../worktrees/git.ts";
import { commitsIn } from "../worktrees/head.ts";
import type { ChangedRun, MergeContext, Resolutions } from "./context.ts";
import { entriesOf, entryToApply } from "./entry.ts";
import { Integration } from "./integration.ts";
import { placesOf, refuseIfChanged } from "./places.ts";
import type { Accepted } from "./queue.ts";

const [SUBJECT_LIMIT, BODY_LIMIT] = [71, 4000];

/** A branch that an earlier apply of these runs made is added to, so that the command can be repeated. */
export async function applyToBranch(runs: ChangedRun[], name: string, context: MergeContext): Promise<Resolutions> {
  const { git, options } = context;
  const ref = `refs/heads/${name}`;
  const asUser = await checkBranch(git, name);
  const tip = await git.resolve(ref);
  const [start, startTree] = (await git.resolveAll([tip ?? "HEAD", `${tip ?? "HEAD"}^{tree}`])) as [string, string];
  const onBranch = await commitsIn(git, start, runs.flatMap(commitsOf));
  const isOnBranch = (run: RunRecord): boolean => commitsOf(run).some((commit) => onBranch.has(commit));
  const done = runs.filter(isOnBranch);
  const due = runs.filter((run) => !isOnBranch(run));
  if (tip && done.length === 0) throw invalid(`The branch ${name} exists already. Name a new one`);
  if (due.length > 0) await refuseIfCheckedOut(git, name);

  const resolutions: Resolutions = new Map(done.map(({ id }) => [id, { outcome: "already" }]));
  const hasEarlier = async (earlier: RunRecord, saved: string): Promise<boolean> =>
    earlier.checkout?.saved === saved && (await commitsIn(git, start, commitsOf(earlier))).size > 0;
  const entries = await entriesOf(due, resolutions, (run) => entryToApply(run, context, hasEarlier));
  const integration = new Integration(entries, done, context);
  const queue = await integration.onto(startTree);
  if (!options.dryRun && (queue.accepted.length > 0 || (!tip && done.length > 0))) {
    const commits = await commitEach(queue.accepted, start, { ...context, git: asUser });
    const places = new Map<Accepted, Applied>(
      queue.accepted.map((one, at) => [
        one,
        { kind: "committed", saved: one.entry.run.checkout.saved, commit: commits[at] as string },
      ]),
    );
    await refuseIfChanged(queue.accepted, context);
    await refuseIfCheckedOut(git, name);
    await moveBranch(ref, { from: tip, to: commits.at(-1) ?? start }, placesOf(queue, places), {
      ...context,
      git: asUser,
    });
  }
  return new Map([...resolutions, ...integration.resolutionsOf(queue)]);
}

/** Resolves to the commit that has each run's changes. A run that changes nothing gets none of its own. */
async function commitEach(accepted: Accepted[], start: string, { git, manager }: MergeContext): Promise<string[]> {
  const changing = accepted.filter(({ step }) => step.differences.length > 0);
  const planned: PlannedCommit[] = [];
  for (const { entry, step } of changing) planned.push({ ...step, message: await messageOf(entry.run, manager) });
  const made = (await commitChain(git, start, planned)).values();
  const commits: string[] = [];
  for (const { step } of accepted)
    commits.push(step.differences.length > 0 ? (made.next().value as string) : (commits.at(-1) ?? start));
  return commits;
}

/** The runs count as committed only once git has moved the branch, also if this process is killed. */
async function moveBranch(
  ref: string,
  { from = "", to }: { from: string | undefined; to: string },
  added: RunAndPlace[],
  { git, log, target, manager }: MergeContext,
): Promise<void> {
  const entry: LogEntry = { ...(await log.begin(target)), added, change: { kind: "branch", ref, tip: to } };
  try {
    await log.update(entry);
    await git.run(["update-ref", "-m", "subagents apply", ref, to, from]);
  } finally {
    await manager.history.settlePending(target.root);
  }
}

async function refuseIfCheckedOut(git: Git, name: string): Promise<void> {
  if ((await git.run(["for-each-ref", "--format=%(worktreepath)", `refs/heads/${name}`])).trim())
    throw invalid(`The branch ${name} is checked out, so it cannot be added to. Switch to another first`);
}

/** Refuses before anything is tested or paid for. Resolves to a git that commits with the user's identity. */
async function checkBranch(git: Git, name: string): Promise<Git> {
  if ((await git.run(["check-ref-format", "--branch", name]).catch(ignore)) !== name)
    throw invalid(`"${clip(name)}" is not a valid name for a branch`);
  // Git keeps a branch as a file, so its name cannot also be a folder of branches.
  const branches = (
    await git.run(["for-each-ref", "--format=%(refname:lstrip=2)", `refs/heads/${name.split("/")[0]}`])
  ).split("\n");
  const inTheWay = branches.find((other) => other.startsWith(`${name}/`) || name.startsWith(`${other}/`));
  if (inTheWay) throw invalid(`Git cannot have both the branch ${inTheWay} and a branch ${name}. Choose another name`);
  const asUser = git.with(
    Object.fromEntries(Object.keys(IDENTITY).map((variable) => [variable, process.env[variable]])),
  );
  await Promise.all(["AUTHOR", "COMMITTER"].map((role) => asUser.run(["var", `GIT_${role}_IDENT`]))).catch((cause) => {
    throw invalid('Git does not know who you are. Set "git config user.name" and "git config user.email"', cause);
  });
  return asUser;
}

/** The subject is the start of the task, with the run's label if that start lacks it. The body is the answer. */
async function messageOf(run: ChangedRun, manager: Manager): Promise<string> {
  const { request, value } = await manager.find(run.id);
  const task = oneLine(
    String(request?.prompt ?? nameOf(run))
      .trim()
      .split("\n", 1)
      .join(),
  );
  const label =
    run.label && !/^\d+$/.test(run.label) && !clip(task, SUBJECT_LIMIT).includes(run.label)
      ? `${clip(oneLine(run.label), 40)}: `
      : "";
  const answer = typeof value === "string" ? value : value === null ? "" : JSON.stringify(value, null, 2);
  return `${`${clip(label + task, SUBJECT_LIMIT)}\n\n${clip(plain(answer ?? "").trim(), BODY_LIMIT)}`.trim()}\n`;
}
