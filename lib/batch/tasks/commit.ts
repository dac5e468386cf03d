import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { withoutGitLocations } from "../../git/command.ts";
import { ignore } from "../../shared/errors.ts";

/** Undefined outside a repository. One call is not worth the helper process that a worktree's git gets. */
export async function currentCommit(cwd: string): Promise<string | undefined> {
  const args = ["rev-parse", "--verify", "HEAD"];
  const answer = await promisify(execFile)("git", args, { cwd, env: withoutGitLocations(process.env) }).catch(ignore);
  return answer?.stdout.trim();
}
