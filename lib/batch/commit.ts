import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { ignore } from "../shared/errors.ts";
import { withoutGitLocations } from "../worktrees/environment.ts";

export interface Commit {
  id: string;
  madeAt: number;
}

/** Undefined outside a repository. One call is not worth the helper process that a worktree's git gets. */
export async function currentCommit(cwd: string): Promise<Commit | undefined> {
  const args = ["rev-list", "--max-count=1", "--timestamp", "HEAD", "--"];
  const answer = await promisify(execFile)("git", args, { cwd, env: withoutGitLocations(process.env) }).catch(ignore);
  const [seconds, id] = answer?.stdout.trim().split(" ") ?? [];
  return id ? { id, madeAt: Number(seconds) * 1000 } : undefined;
}
