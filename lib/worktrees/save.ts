import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ignore } from "../../protocol/errors.ts";
import type { Changes, Checkout } from "../shapes/checkout.ts";
import { type Git, sharedGit } from "./git.ts";
import { submodulesOf, submodulesWithWork } from "./nested.ts";
import { stageWork } from "./stage.ts";
import { runsStashes } from "./stashes.ts";

interface Committed {
  commit: string;
  /** Submodules with work that no commit of this repository can hold. */
  unsaved: string[];
  hasStrays: boolean;
}

export interface Saved extends Committed {
  changes: Changes | undefined;
}

/** Commits all that the agent did to the run's branch, and writes the patch. Call it once its commands have ended. */
export async function saveChanges(checkout: Checkout, folder: string, message: string): Promise<Saved> {
  const { branch, commonDir } = checkout;
  const base = checkout.base as string;
  const ref = `refs/heads/${branch}`;
  const shared = sharedGit(checkout);
  // A command that was killed may have left this. With reftable, not even its folder exists.
  await rm(join(commonDir, `${ref}.lock`), { force: true }).catch(ignore);

  const tip = await shared.resolve(ref);
  const committed = existsSync(checkout.path)
    ? await commitWorktree(shared.inside(checkout), checkout, { tip, folder, message })
    : { commit: tip ?? base, unsaved: [], hasStrays: false };
  const { commit } = committed;
  if (commit === base) return { ...committed, changes: undefined };

  await shared.run(["update-ref", ref, commit]);
  const patch = join(folder, "changes.patch");
  await writeFile(patch, "", { mode: 0o600 });
  await shared.writePatch(base, commit, patch);
  return { ...committed, changes: { branch, patch, files: await shared.changedFiles(base, commit) } };
}

async function commitWorktree(
  git: Git,
  checkout: Checkout,
  { tip, folder, message }: { tip: string | undefined; folder: string; message: string },
): Promise<Committed> {
  const base = checkout.base as string;
  const [head, original, strays] = await Promise.all([
    git.resolve("HEAD"),
    submodulesOf(git, base),
    strayCommits(git, checkout),
  ]);
  const { tree: staged, submodules } = await stageWork(git, checkout, folder, original);
  const nested = [...submodules, ...(checkout.setUp?.repositories ?? [])];
  const unsaved = await submodulesWithWork(checkout.path, nested, original);

  // The agent may have left its branch. Every line of its commits stays reachable.
  const ends = [head, tip, base, ...strays].filter((commit) => commit !== undefined);
  const parents = (await git.run(["merge-base", "--independent", ...ends])).split("\n");
  const [only] = parents;
  const isCommitted = parents.length === 1 && (await git.resolve(`${only}^{tree}`)) === staged;
  return {
    commit: isCommitted ? (only as string) : await git.commit(staged, parents, message),
    unsaved,
    hasStrays: strays.length > 0,
  };
}

/** The agent's stashes, and commits on a detached HEAD that it then left. Only a reflog knows of either. */
async function strayCommits(git: Git, checkout: Checkout): Promise<string[]> {
  const left = (await git.reflog("HEAD")).flatMap(
    ({ subject }) => /^checkout: moving from ([0-9a-f]{40,}) to/.exec(subject)?.[1] ?? [],
  );
  const unreachable = left.length > 0 ? await git.run(["rev-list", "--ignore-missing", ...left, "--not", "--all"]) : "";
  return [...(await runsStashes(checkout)), ...left.filter((commit) => unreachable.includes(commit))];
}
