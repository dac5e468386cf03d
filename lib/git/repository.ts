import { normalize } from "node:path";
import which from "which";
import type { Repository } from "../domain/changes/worktree.ts";
import { messageOf, SubagentError } from "../shared/errors.ts";
import { Git } from "./git.ts";
import { originOf } from "./layout.ts";
import { gitVersion, isGitAtLeast, OLDEST_GIT } from "./version.ts";

/** Finds the repository that contains `cwd`. If no worktree can be made from it, rejects and says how to fix that. */
export async function findRepository(cwd: string, otherwise = 'leave out "worktree"'): Promise<Repository> {
  const refuse = (reason: string): never => {
    throw new SubagentError("WORKTREE_FAILED", `${reason}, or ${otherwise}.`);
  };
  const places = ["--path-format=absolute", "--show-toplevel", "--git-common-dir", "--show-prefix"];
  const query = ["rev-parse", ...places, "--quiet", "--verify", "HEAD"];
  const git = new Git(cwd);
  const isEnough = await isGitAtLeast(git, OLDEST_GIT).catch(async (error) => {
    if (!(await which("git", { nothrow: true }))) refuse("A worktree needs git, which is not on PATH. Install it");
    throw error;
  });
  if (!isEnough) refuse(`A worktree needs git ${OLDEST_GIT} or newer, and this is ${await gitVersion(git)}. Update it`);
  const answer = await git
    .run(query, { allow: 1 })
    .catch((error) =>
      refuse(`${cwd} is not in a usable Git working tree (${messageOf(error)}). Run "git init" and commit`),
    );
  const [root = "", commonDir = "", prefix = "", head] = answer.split("\n");
  if (!head) refuse(`The repository at ${root} has no commit to start from. Make one`);
  // The final slash is removed, or the path would match the empty pattern from a blank CRLF line in .gitignore.
  if (prefix && (await new Git(root).run(["check-ignore", "--", `./${prefix.slice(0, -1)}`], { allow: 1 }))) {
    refuse(`Git ignores ${cwd}, so nothing done there could be saved. Start Pi in a tracked directory`);
  }
  // A run's repository ends with the run, so the work of its children belongs in the user's.
  const origin = await originOf(normalize(root));
  // Git prints forward slashes even on Windows, and these paths are later compared with native ones.
  return { root: normalize(root), rootId: origin?.id, commonDir: origin?.commonDir ?? normalize(commonDir), prefix };
}
