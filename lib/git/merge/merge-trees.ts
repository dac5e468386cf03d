// Has git merge which files there are and what they are called. Their contents are left to the caller.

import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { decodePath } from "../file-names.ts";
import { type Git, nulSeparated, withScratchIndex } from "../git.ts";
import { isGitAtLeast } from "../version.ts";
import { type FileSides, isFile, type TreeFile } from "./merge-files.ts";

interface TreeMerge {
  tree: string;
  /** The files that both sides changed, whose contents are still to be merged. */
  files: FileSides[];
  /** The paths with any other conflict. */
  conflicts: string[];
}

interface Trees {
  base: string;
  ours: string;
  theirs: string;
}

interface GitMerge {
  tree: string;
  isClean: boolean;
  /** Git's `mode object stage<tab>path` for each side of each conflict. */
  stages: string[];
}

/** Merges three trees without touching any checkout. */
export async function mergeTrees(outer: Git, { base, ours, theirs }: Trees): Promise<TreeMerge> {
  // A file that the agent put in a folder stays there, even if the user has moved the folder's other files.
  const renames = ["merge.renames=true", "merge.directoryRenames=false", "merge.renameLimit=0"];
  const git = (await withoutDrivers(outer)).configured(...renames, "merge.renormalize=false");
  const commit = (tree: string, ...parents: string[]): Promise<string> =>
    git.commit(`${tree}^{tree}`, parents, "For a merge");
  const root = await commit(base);
  const sides = await Promise.all([commit(ours, root), commit(theirs, root)]);

  // Git writes temporary files in its working tree, so it gets an empty one.
  const { tree, isClean, stages } = await withScratchIndex(git, async (indexed, directory) => {
    await mkdir(join(directory, "tree"));
    const scratch = indexed.at(await git.run(["rev-parse", "--absolute-git-dir"]), join(directory, "tree"));
    return (await isGitAtLeast(git, "2.38")) ? mergeInMemory(scratch, sides) : mergeOnDisk(scratch, root, sides);
  });
  if (!isClean && stages.length === 0)
    throw new Error("Git found a conflict, but named no file. Merge the branch by hand");

  const merge: TreeMerge = { tree, files: [], conflicts: [] };
  for (const [path, ofPath] of Map.groupBy(stages, pathOf)) {
    const file = { base: stageOf(ofPath, "1"), ours: stageOf(ofPath, "2"), theirs: stageOf(ofPath, "3") };
    // A file that is in a folder's way is named after its side's commit.
    const isSetAside = sides.some((side) => path.includes(side));
    const wasFileOrAbsent = !file.base || isFile(file.base);
    if (isFile(file.ours) && isFile(file.theirs) && wasFileOrAbsent && !isSetAside)
      merge.files.push({ path, base: file.base, ours: file.ours, theirs: file.theirs });
    else merge.conflicts.push(path);
  }
  return merge;
}

/** Replaces each of the user's merge drivers, and git's own, with one that reports a conflict. */
async function withoutDrivers(git: Git): Promise<Git> {
  const configured = await git.list(["config", "-z", "--name-only", "--get-regexp", "^merge\\..*\\.driver$"], {
    allow: 1,
  });
  const keys = [...configured, "merge.text.driver", "merge.union.driver"];
  // `git -c` would cut a driver's name at an equals sign.
  const first = Number(process.env.GIT_CONFIG_COUNT ?? 0);
  const env: NodeJS.ProcessEnv = { GIT_CONFIG_COUNT: String(first + keys.length) };
  for (const [at, key] of keys.entries()) {
    env[`GIT_CONFIG_KEY_${first + at}`] = key;
    env[`GIT_CONFIG_VALUE_${first + at}`] = "exit 1";
  }
  return git.with(env).configured("merge.default=text");
}

async function mergeInMemory(git: Git, sides: string[]): Promise<GitMerge> {
  const merge = ["merge-tree", "--write-tree", "--no-messages", "-z", ...sides];
  const { exitCode, stdout } = await git.attempt(merge, { allow: 1, encoding: "latin1" });
  const [tree = "", ...stages] = stdout.split("\0").filter(Boolean);
  return { tree, isClean: exitCode === 0, stages };
}

/** Git before 2.38 can merge only in a working tree. */
async function mergeOnDisk(git: Git, base: string, sides: [ours: string, theirs: string]): Promise<GitMerge> {
  await git.run(["read-tree", sides[0]]);
  const { exitCode } = await git.attempt(["merge-recursive", base, "--", ...sides], { allow: 1 });
  const stages = await git.list(["ls-files", "-z", "--unmerged"], { encoding: "latin1" });
  const input = nulSeparated([...new Set(stages.map(pathOf))]);
  await git.run(["update-index", "--add", "--remove", "-z", "--stdin"], { input });
  return { tree: await git.writeTree(), isClean: exitCode === 0, stages };
}

function pathOf(stage: string): string {
  return decodePath(stage.slice(stage.indexOf("\t") + 1));
}

function stageOf(stages: string[], number: string): TreeFile | undefined {
  const [mode, object] = stages.map((stage) => stage.split(/\s/)).find((fields) => fields[2] === number) ?? [];
  return mode && object ? { mode, object } : undefined;
}
