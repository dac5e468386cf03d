// Brings objects from a run's repository to the user's. `git fetch` would start a server that reads the agent's
// configuration outside its sandbox. Here only a pack crosses, and the user's git works out each object's ID afresh.

import { existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { storePack, withScratchFile } from "../../git/bundle.ts";
import { type Git, sharedGit } from "../../git/git.ts";
import { originOf } from "../../git/layout.ts";
import { fetchLfsObjects } from "../../git/lfs.ts";

/** `git` is at the top of a run's worktree. If it is in the user's checkout instead, there is nothing to fetch. */
export async function fetchBack(git: Git, tips: string[]): Promise<void> {
  const origin = await originOf(git.cwd);
  if (!origin || tips.every((tip) => tip === origin.start)) return;
  const users = sharedGit(origin);
  const input = `${[...tips, `^${origin.start}`].join("\n")}\n`;
  const checkComplete = (): Promise<string> =>
    users.run(["rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin"], { input });
  await withScratchFile(async (outputFile) => {
    const flags = ["--revs", "--local", "--missing=allow-any", "--delta-base-offset", "--quiet", "--stdout"];
    await git.run(["pack-objects", ...flags], { input, outputFile });
    await storePack(users, outputFile);
    await checkComplete().catch(async (error) => {
      // In a partial clone, the agent may have fetched commits without their files. The remote still has those.
      if (!(await isPartial(origin.commonDir))) throw error;
      await users.run(["index-pack", "--stdin", "--promisor"], { input: { file: outputFile } });
      await checkComplete();
    });
  });
  await fetchLfsObjects(git.cwd, origin.lfsStore);
}

async function isPartial(commonDir: string): Promise<boolean> {
  const packs = join(commonDir, "objects/pack");
  return existsSync(packs) && (await readdir(packs)).some((name) => name.endsWith(".promisor"));
}
