// `apply --branch`: a commit for each run, on top of the user's HEAD. The user's files and index are not touched.
import { nameOf } from "../domain/views.ts";
import { invalid } from "../input/issues.ts";
import type { Manager } from "../runs/manager.ts";
import { ignore } from "../shared/errors.ts";
import { oneLine, plain } from "../text/plain.ts";
import { clip } from "../text/wording.ts";
import { type Git, IDENTITY } from "../worktrees/git.ts";
import type { ChangedRun, MergeContext, Resolutions } from "./context.ts";
import { entriesOf, entryToApply } from "./entry.ts";
import { Integration } from "./integration.ts";
import type { Accepted } from "./queue.ts";

const [SUBJECT_LIMIT, BODY_LIMIT] = [71, 4000];
/** How far back to look for the commits of an earlier apply. */
const MOST_COMMITS = 100_000;

/** A branch that an earlier apply of these runs made is added to, so that the command can be repeated. */
export async function applyToBranch(runs: ChangedRun[], name: string, context: MergeContext): Promise<Resolutions> {
  const { git, manager, options } = context;
  const ref = `refs/heads/${name}`;
  const asUser = await checkBranch(git, name);
  const tip = await git.resolve(ref);
  const history = new Set(
    tip ? (await git.run(["rev-list", `--max-count=${MOST_COMMITS}`, tip, "--"])).split("\n") : [],
  );
  const [done, due] = [true, false].map((isDone) =>
    runs.filter(({ committedAs }) => history.has(committedAs ?? "") === isDone),
  ) as [ChangedRun[], ChangedRun[]];
  if (tip && done.length === 0) throw invalid(`The branch ${name} exists already. Name a new one`);
  if (due.length > 0 && (await git.run(["for-each-ref", "--format=%(worktreepath)", ref])).trim())
    throw invalid(`The branch ${name} is checked out, so it cannot be added to. Switch to another first`);

  const resolutions: Resolutions = new Map(done.map(({ id }) => [id, { outcome: "already" }]));
  const integration = new Integration(await entriesOf(due, resolutions, (run) => entryToApply(run, context)), context);
  const [start, startTree] = (await git.resolveAll([tip ?? "HEAD", `${tip ?? "HEAD"}^{tree}`])) as [string, string];
  const queue = await integration.onto(startTree);
  if (queue.accepted.length > 0 && !options.dryRun) {
    let commit = start;
    const commits = new Map<Accepted, string>();
    for (const [at, accepted] of queue.accepted.entries()) {
      if (accepted.step.differences.length > 0)
        commit = await asUser.commit(
          await queue.merger.tree(at + 1),
          [commit],
          await messageOf(accepted.entry.run, manager),
        );
      commits.set(accepted, commit);
    }
    // The records come first. If the process is killed in between, their commits are on no branch, and are made again.
    for (const [{ run, includes, repairs }, holder] of [
      ...queue.accepted.map((it) => [it.entry, it] as const),
      ...queue.contained,
    ])
      for (const { id } of [...includes, ...repairs, run])
        await manager.history.amend(id, () => ({ committedAs: commits.get(holder) }));
    await asUser.run(["update-ref", "-m", "subagents apply", ref, commit, tip ?? ""]);
  }
  return new Map([...resolutions, ...integration.resolutionsOf(queue)]);
}

/** Refuses before anything is tested or paid for. Resolves to a git that commits with the user's identity. */
async function checkBranch(git: Git, name: string): Promise<Git> {
  if ((await git.run(["check-ref-format", "--branch", name]).catch(ignore)) !== name)
    throw invalid(`"${clip(name)}" is not a valid name for a branch`);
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
