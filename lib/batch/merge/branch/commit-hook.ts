// `apply --branch` commits without a working tree, so the only hook that it can run is the one that judges a message.
import { existsSync } from "node:fs";
import { access, constants, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { execa } from "execa";
import { isApply } from "../../../domain/changes/log-entry.ts";
import { withoutGitLocations } from "../../../git/command.ts";
import { invalid } from "../../../shared/input/issues.ts";
import { isInside } from "../../../shared/paths.ts";
import { plain } from "../../../shared/text/plain.ts";
import { clip, listed } from "../../../shared/text/wording.ts";
import { gitSettingsOf } from "../../../worktrees/guards/git-settings.ts";
import type { MergeContext } from "../context.ts";

const MESSAGE_HOOK = "commit-msg";
const COMMIT_HOOKS = ["pre-commit", "prepare-commit-msg", MESSAGE_HOOK, "post-commit"];

interface CommitHooks {
  /** Resolves to the message as the commit-msg hook leaves it, and rejects if the hook refuses it. */
  review(message: string): Promise<string>;
  /** Those that `git commit` would have run too. */
  skipped: string[];
}

/** Hooks come from the user's checkout, never from the merged result. In a run's worktree they are a subagent's. */
export async function commitHooksOf(context: MergeContext): Promise<CommitHooks> {
  const { root, rootId, commonDir } = context.target;
  const directory = (await gitSettingsOf(root)).repository?.hooks ?? join(commonDir, "hooks");
  const present: string[] = [];
  for (const name of COMMIT_HOOKS) if (await isExecutable(join(directory, name))) present.push(name);
  const isRunsWorktree = rootId !== undefined;
  if (isRunsWorktree || !present.includes(MESSAGE_HOOK))
    return { review: async (message) => message, skipped: present };

  await refuseIfWrittenByRun(directory, context);
  return {
    review: (message) => runHook(join(directory, MESSAGE_HOOK), message, context),
    skipped: present.filter((name) => name !== MESSAGE_HOOK),
  };
}

/** Tracked hooks, such as husky's, can reach the checkout by an apply. They are the user's once committed. */
async function refuseIfWrittenByRun(directory: string, { git, log, target }: MergeContext): Promise<void> {
  const isHook = (path: string): boolean =>
    basename(path) === MESSAGE_HOOK || isInside(directory, join(target.root, path));
  const applies = (await log.entries()).filter(isApply);
  const written = applies.flatMap(({ change }) =>
    change.kind === "files" ? change.files.filter(({ path }) => isHook(path)) : [],
  );
  for (const { path, after } of written.filter(({ path }) => existsSync(join(target.root, path)))) {
    const isAsWritten = (await git.run(["hash-object", "--", path])) === after.object;
    if (isAsWritten && (await git.resolve(`HEAD:${path}`)) !== after.object)
      throw invalid(`A subagent wrote the hook ${path}, so it was not run. Review and commit it, or undo that apply`);
  }
}

async function runHook(hook: string, message: string, { target, signal }: MergeContext): Promise<string> {
  const directory = await mkdtemp(join(tmpdir(), "subagent-message-"));
  const file = join(directory, "COMMIT_EDITMSG");
  try {
    await writeFile(file, message);
    const { failed, all, shortMessage } = await execa(hook, [file], {
      cwd: target.root,
      env: { ...withoutGitLocations(process.env), GIT_EDITOR: ":" },
      extendEnv: false,
      stdin: "ignore",
      all: true,
      reject: false,
      cancelSignal: signal,
    });
    signal.throwIfAborted();
    if (failed) throw refusal(message, all || shortMessage || "");
    const reviewed = await readFile(file, "utf8");
    if (!reviewed.trim()) throw refusal(message, "It left the message empty.");
    return reviewed;
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}

function refusal(message: string, output: string): Error {
  const [subject = ""] = message.split("\n");
  const remedy = "Word the commits with --message, which can name the row's fields: --message 'refactor: {{line}}'";
  const refused = `The ${MESSAGE_HOOK} hook refused "${clip(subject)}", so nothing was committed. ${remedy}`;
  return invalid(`${refused}. From the hook:\n${clip(plain(output).trim(), 2000)}`);
}

export function skippedHooksWarning({ skipped }: CommitHooks): string | undefined {
  return skipped.length > 0 ? `These git hooks were not run for the commits: ${listed(skipped)}.` : undefined;
}

/** As for git, a hook that is missing or may not be executed is no hook. */
async function isExecutable(file: string): Promise<boolean> {
  try {
    await access(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
