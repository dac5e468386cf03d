// Makes completed runs for the tests of what happens to their changes afterwards. A shell command does the work, and the
// product stores its commit as it would a worker node's result, so no worker, model or pooled worktree is needed.
// Such a run has no conversation to continue or repair, belongs to no batch, and saw none of the user's ignored files.

import assert from "node:assert";
import { randomUUID } from "node:crypto";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import * as v from "valibot";
import { importCheckpoint } from "../../lib/batch/cluster/checkpoint.ts";
import type { Repository } from "../../lib/domain/changes/worktree.ts";
import { Progress } from "../../lib/domain/record.ts";
import { detailOf, type RunDetail } from "../../lib/domain/views.ts";
import { SubagentsApi } from "../../lib/frontends/extension/library/subagents-api.ts";
import { Git } from "../../lib/git/git.ts";
import { findRepository } from "../../lib/git/repository.ts";
import { commitCurrentFiles } from "../../lib/git/snapshot.ts";
import type { SubagentContext, Subagents } from "../../lib/index.ts";
import { snapshotOf } from "../../lib/worktrees/create/start.ts";
import { WORK_SUBJECT } from "../../lib/worktrees/own-commits.ts";

/** As `embed` gives it. */
interface Host {
  manager: Subagents;
  context: SubagentContext;
}

interface Options {
  /** The worktree's name, which is part of the branch's. */
  name?: string;
  /** A command that each run must pass, and is then recorded as verified by. */
  verify?: string;
}

const NOTHING = Buffer.alloc(0);

let sequence = 0;

export async function storeRun(host: Host, command: string, options?: Options): Promise<RunDetail> {
  const [run] = await storeRuns(host, [command], options);
  return run as RunDetail;
}

/** Stores a run for each command. They all start from the project's files as they are now. */
export async function storeRuns(
  { manager: subagents, context }: Host,
  commands: string[],
  { name = "work", verify }: Options = {},
): Promise<RunDetail[]> {
  assert(subagents instanceof SubagentsApi);
  const manager = await subagents.manager();
  const { cwd, trusted, approved, sessionId } = await subagents.parent(context.extensionContext);
  const repository = await findRepository(cwd);
  const base = await snapshotOf(repository.root, manager.installation.storageDir);
  const runs: RunDetail[] = [];
  for (const command of commands) {
    const id = randomUUID();
    const startedAt = Date.now();
    const saved = await commitWork(repository, base, verify ? `${command}\n${verify}` : command);
    const facts = { startedAt, finishedAt: Date.now(), sequence: sequence++, attempts: 1, verifiedBy: verify };
    const record = { ...facts, state: "completed" as const, progress: v.parse(Progress, {}) };
    const work = saved === base ? undefined : { base, saved };
    const summary = { record, value: "Done.", work, isFinal: true };
    const own = { id, cwd, trusted, approved, sessionId, verification: { verify } };
    const request = { prompt: command, worktree: name };
    const checkpoint = { summary, transcript: NOTHING, bundle: NOTHING };
    const stored = await importCheckpoint(checkpoint, { own, request, repository }, manager);
    runs.push(detailOf(stored.record, stored.value));
  }
  return runs;
}

/** Runs the script in a copy of `base`, and commits what it leaves. Rejects if any line of it fails. */
async function commitWork({ commonDir, prefix }: Repository, base: string, script: string): Promise<string> {
  const root = await mkdtemp(join(tmpdir(), "stored-run-"));
  try {
    // These two files make it a worktree of the repository, but one that git does not list.
    await mkdir(join(root, ".git"));
    await writeFile(join(root, ".git/HEAD"), `${base}\n`);
    await writeFile(join(root, ".git/commondir"), `${commonDir}\n`);
    const git = new Git(root);
    await git.run(["read-tree", "--reset", "-u", "HEAD"]);
    await execa("bash", ["-ec", script], { cwd: join(root, prefix) });
    return await commitCurrentFiles(git, `${WORK_SUBJECT} a command`, {});
  } finally {
    await rm(root, { recursive: true });
  }
}
