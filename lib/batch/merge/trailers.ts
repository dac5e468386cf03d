// A commit's trailer names the changes that it holds, so that they are recognised after a rebase or a squash.
import { commitsOf } from "../../domain/changes/applied.ts";
import type { IncludedWork } from "../../domain/changes/worktree.ts";
import type { RunRecord } from "../../domain/record.ts";
import type { Git } from "../../git/git.ts";
import { commitsIn } from "../../git/head.ts";
import { branchTip } from "../../worktrees/branches.ts";

const KEY = "Subagent-Run:";
/** A squash leaves trailers in the middle of its message, and `git merge --squash` indents them. */
const TRAILER_START = new RegExp(`^[ \\t]*(?=${KEY})`, "gim");
const ANY_TRAILER = /^[\w-]+: /;

/** By run ID, a commit in the history of `tip` that brought the run's changes: from `apply --branch`, or its own branch. */
export async function commitsHolding(git: Git, tip: string, runs: RunRecord[]): Promise<Map<string, string>> {
  const inHistory = await commitsIn(git, tip, runs.flatMap(knownCommits));
  const holding = new Map<string, string>();
  for (const run of runs) {
    const commit = knownCommits(run).find((known) => inHistory.has(known));
    if (commit) holding.set(run.id, commit);
  }
  const rewritten = runs.filter((run) => !holding.has(run.id) && commitsOf(run).length > 0);
  for (const [head, group] of Map.groupBy(rewritten, ({ checkout: worktree }) => worktree?.head)) {
    const commits = await commitsByLine(git, tip, head);
    for (const { id, checkout: worktree } of group) {
      const commit = commits.get(trailerOf({ id, saved: worktree?.saved ?? "" }));
      if (commit) holding.set(id, commit);
    }
  }
  return holding;
}

/** Adds the trailers that the message lacks. They join its own trailers, since git reads only the last paragraph. */
export function withTrailers(message: string, changes: IncludedWork[]): string {
  const text = message.trim();
  const missing = [...new Set(changes.map(trailerOf))].filter((line) => !text.split("\n").includes(line));
  if (missing.length === 0) return `${text}\n`;
  const lastParagraph = text.split("\n\n").slice(1).at(-1);
  const endsInTrailers = lastParagraph?.split("\n").every((line) => ANY_TRAILER.test(line));
  return `${text}${endsInTrailers ? "\n" : "\n\n"}${missing.join("\n")}\n`;
}

/** Quotes each line that would be taken for our trailer. */
export function withoutForgedTrailers(text: string): string {
  return text.replace(TRAILER_START, "> ");
}

/** A run that is resumed keeps its ID, so the trailer also names the version of its changes. */
function trailerOf({ id, saved }: IncludedWork): string {
  return `${KEY} ${id} ${saved.slice(0, 12)}`;
}

function knownCommits(run: RunRecord): string[] {
  const { checkout: worktree } = run;
  return worktree?.saved ? [...commitsOf(run), branchTip(worktree) ?? worktree.saved] : [];
}

/** Reads the marked commits that came after `since`, which spares searching the whole of a long history. */
async function commitsByLine(git: Git, tip: string, since: string | undefined): Promise<Map<string, string>> {
  const format = ["-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%B"];
  const range = ["--ignore-missing", tip, ...(since ? [`^${since}`] : [])];
  const commits = new Map<string, string>();
  for (const text of await git.list(["log", ...format, `--grep=${KEY}`, ...range, "--"])) {
    const [commit = "", ...lines] = text.split("\n");
    for (const line of lines) commits.set(line.trim(), commit);
  }
  return commits;
}
