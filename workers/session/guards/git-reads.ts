// Lets `read` show diffs and logs, for a role that has no shell. The model gives only commits and a path, never an option.

import { resolve } from "node:path";
import type { AgentToolResult } from "@earendil-works/pi-coding-agent";
import type { Sdk } from "../../../lib/shared/pi/sdk.ts";
import type { AttemptScope } from "../../containment/scope.ts";
import { ruleAgainst } from "./file-rules.ts";
import { HIDDEN_HISTORY, type ReadOnlyGit, readOnlyGit } from "./read-only-git.ts";
import { sandboxRefusal } from "./sandbox.ts";

export const GIT_PREFIX = "git:";
export const GIT_INSTRUCTION = `The read tool also takes these paths, with any commit or branch in them:
- git:HEAD.diff is the uncommitted changes
- git:main...HEAD.diff is a branch's changes, and git:HEAD~..HEAD.diff is one commit's
- git:HEAD.log and git:main..HEAD.log list commits
Add :PATH for one file or folder, as in git:HEAD.diff:src/app.js`;

const GIT_PATH = /^git:([^:]+)\.(diff|log)(?::(.+))?$/s;
const MOST_FILES = 300;
const MOST_COMMITS = 100;
/** Without these, the user's settings could have git run a program, also inside a submodule. */
const DIFF = ["diff", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty", "--submodule=short"];
const PLAIN = ["--no-color", "--no-relative"];
const LOG = ["log", "--no-show-signature", "--date=short", "--format=%h %ad %an: %s%n%w(0,4,4)%b"];

interface GitRead {
  id: string;
  args: { path: string; offset?: number; limit?: number };
  signal: AbortSignal | undefined;
  scope: AttemptScope;
}

export async function readFromGit(sdk: Sdk, call: GitRead): Promise<AgentToolResult<unknown>> {
  const { id, args, signal, scope } = call;
  const [, range, kind, path] = GIT_PATH.exec(args.path) ?? [];
  if (!range) throw new Error(`${args.path} is neither a diff nor a log. ${GIT_INSTRUCTION}`);
  const git = await readOnlyGit(scope.job, signal);
  const commits = await resolveRange(git, range, scope);
  const pathspec = path ? `:(literal)${path}` : ":/";
  const text =
    kind === "log" ? await logOf(git, commits, path && pathspec) : await diffOf(git, commits, pathspec, call);
  // Pi's own tool cuts the text into pages, as it does a file.
  const operations = { access: async () => {}, readFile: async () => Buffer.from(text) };
  return sdk
    .createReadToolDefinition(scope.job.cwd, { operations })
    .execute(id, args, signal, undefined, undefined as never);
}

/** Each end must be a commit. A blob or a tree would show a file without the path by which it is checked. */
async function resolveRange(git: ReadOnlyGit, range: string, { job }: AttemptScope): Promise<string> {
  const commitOf = async (name: string): Promise<string> => {
    const commit = (await git("rev-parse", "--verify", "--quiet", "--end-of-options", `${name}^{commit}`)).trim();
    if (!/^[\da-f]+$/.test(commit))
      throw new Error(`"${name}" is not a commit in this repository.${job.sandbox ? HIDDEN_HISTORY : ""}`);
    return commit;
  };
  const [, from, dots, to] = /^(.*?)(\.{2,3})(.*)$/s.exec(range) ?? [];
  return dots ? `${await commitOf(from || "HEAD")}${dots}${await commitOf(to || "HEAD")}` : commitOf(range);
}

async function logOf(git: ReadOnlyGit, commits: string, pathspec: string | undefined): Promise<string> {
  const log = await git(
    ...LOG,
    ...PLAIN,
    `--max-count=${MOST_COMMITS}`,
    commits,
    "--",
    ...(pathspec ? [pathspec] : []),
  );
  return log ? `The newest commits, at most ${MOST_COMMITS}:\n${log}` : "There are no such commits.";
}

async function diffOf(git: ReadOnlyGit, commits: string, pathspec: string, call: GitRead): Promise<string> {
  const names = async (...args: string[]): Promise<string[]> => (await git(...args)).split("\0").filter(Boolean);
  const root = (await git("rev-parse", "--show-toplevel")).replace(/\n$/, "");
  // Unlike `--name-only`, this leaves out a file of which only the time has changed.
  const counted = await names(...DIFF, ...PLAIN, "--numstat", "--no-renames", "-z", commits, "--", pathspec);
  const changed = counted.map((line) => line.replace(/^\S+\t\S+\t/, ""));
  const untracked = commits.includes("..")
    ? []
    : await names("ls-files", "--others", "--exclude-standard", "--full-name", "-z", "--", pathspec);

  const shown: string[] = [];
  const withheld: string[] = [];
  for (const [at, name] of changed.slice(0, MOST_FILES).entries()) {
    if (await mayRead(resolve(root, name), `${call.id}-${at}`, call)) shown.push(name);
    else withheld.push(name);
  }
  // A shown file may have become a folder that holds a withheld one.
  const isInShown = (name: string): boolean => shown.some((other) => name.startsWith(`${other}/`));
  const pathspecs = [
    ...shown.map((name) => `:(top,literal)${name}`),
    ...changed
      .filter((name) => isInShown(name) && !shown.includes(name))
      .map((name) => `:(top,literal,exclude)${name}`),
  ];
  const patch = shown.length > 0 ? await git(...DIFF, ...PLAIN, "--find-renames", commits, "--", ...pathspecs) : "";
  const notes = [
    listOf("Left out, since you may not read them", withheld),
    listOf(`Left out, since a diff has at most ${MOST_FILES} files. Add :PATH to see them`, changed.slice(MOST_FILES)),
    listOf("New files that git does not track. Read them to see them", untracked),
  ].filter(Boolean);
  return notes.length > 0 || patch
    ? [`Paths start from ${root}`, ...notes, patch].join("\n\n")
    : "There are no changes.";
}

/** A diff shows a file's contents, so each file must pass all that a `read` of it would. */
async function mayRead(file: string, toolCallId: string, { id, signal, scope }: GitRead): Promise<boolean> {
  const { job, link } = scope;
  if (ruleAgainst("read", file, job) ?? sandboxRefusal("read", file, job)) return false;
  if (!job.checksToolCalls) return true;
  const input = JSON.stringify({ path: file });
  const decision = await link.call(signal, (callId) =>
    link.host.checkToolCall({ callId, toolName: "read", toolCallId, parentToolCallId: id, input }),
  );
  return !decision.block && JSON.parse(decision.input ?? input).path === file;
}

function listOf(heading: string, names: string[]): string {
  const more = names.length > MOST_FILES ? [`and ${names.length - MOST_FILES} more`] : [];
  return names.length > 0 ? [`${heading}:`, ...names.slice(0, MOST_FILES), ...more].join("\n") : "";
}
