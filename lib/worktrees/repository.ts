import which from "which";
import { messageOf, SubagentError } from "../../protocol/errors.ts";
import { Git } from "./git.ts";
import type { Repository } from "./record.ts";

/** Refuses, with the remedy, wherever no worktree could be made. */
export async function findRepository(cwd: string): Promise<Repository> {
  const refuse = (reason: string): never => {
    throw new SubagentError("WORKTREE_FAILED", `${reason}, or leave out "worktree".`);
  };
  const query = [
    "rev-parse",
    "--path-format=absolute",
    "--show-toplevel",
    "--git-common-dir",
    "--show-prefix",
    "--quiet",
    "--verify",
    "HEAD",
  ];
  const answer = await new Git(cwd).run(query, { allow: 1 }).catch(async (error) => {
    if (!(await which("git", { nothrow: true }))) refuse("A worktree needs git, which is not on PATH. Install it");
    return refuse(`${cwd} is not in a usable Git working tree (${messageOf(error)}). Run "git init" and commit`);
  });
  const [root = "", commonDir = "", prefix = "", head] = answer.split("\n");
  if (!head) refuse(`The repository at ${root} has no commit to start from. Make one`);
  if (prefix && (await new Git(root).run(["check-ignore", "--", `./${prefix}`], { allow: 1 }))) {
    refuse(`Git ignores ${cwd}, so nothing done there could be saved. Start Pi in a tracked directory`);
  }
  return { root, commonDir, prefix };
}
