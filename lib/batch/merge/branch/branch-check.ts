// Whether `apply --branch` may commit to a branch.
import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { IDENTITY } from "../../../git/command.ts";
import type { Git } from "../../../git/git.ts";
import { ignore } from "../../../shared/errors.ts";
import { invalid } from "../../../shared/input/issues.ts";
import { clip } from "../../../shared/text/wording.ts";
import type { MergeContext } from "../context.ts";

/** Refuses before anything is tested or paid for. Resolves to a git that commits with the user's identity. */
export async function checkBranch(git: Git, name: string): Promise<Git> {
  // Git fails for an invalid name, and prints another name for a shorthand such as `@{-1}`.
  const understood = await git.run(["check-ref-format", "--branch", name]).catch(ignore);
  if (understood !== name) throw invalid(`"${clip(name)}" is not a valid name for a branch`);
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

/** Moving a branch that is in use would leave its files behind, or make its rebase fail at the end. */
export async function refuseIfInUse(name: string, { git, target }: MergeContext): Promise<void> {
  const ref = `refs/heads/${name}`;
  const checkout = (await git.run(["for-each-ref", "--format=%(worktreepath)", ref])).trim();
  if (checkout) {
    const instead =
      checkout === target.root ? "leave out --branch" : "give that directory to --into in place of --branch";
    throw invalid(
      `The branch ${name} is checked out in ${checkout}. Run "git switch --detach" there, and repeat this command. Or ${instead}, and subagents apply writes the changes to its files`,
    );
  }
  if (await isBeingRebased(ref, target.commonDir))
    throw invalid(`The branch ${name} is being rebased. Run "git rebase --continue" or "git rebase --abort" first`);
}

async function isBeingRebased(ref: string, commonDir: string): Promise<boolean> {
  const linked = join(commonDir, "worktrees");
  const others = existsSync(linked) ? (await readdir(linked)).map((name) => join(linked, name)) : [];
  const files = [commonDir, ...others].flatMap((gitDir) =>
    ["rebase-merge", "rebase-apply"].map((state) => join(gitDir, state, "head-name")),
  );
  for (const file of files.filter(existsSync)) if ((await readFile(file, "utf8")).trim() === ref) return true;
  return false;
}
