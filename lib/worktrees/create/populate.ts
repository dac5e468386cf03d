// Gives a worktree what git does not check out: submodules, and the ignored files of the user's checkout.

import { existsSync, realpathSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Redirect, Worktree } from "../../domain/changes/worktree.ts";
import type { Git } from "../../git/git.ts";
import { isInside } from "../../shared/paths.ts";
import { runFileTask } from "../ignored/client.ts";
import type { Refreshed } from "../ignored/copy/refresh.ts";
import { listFiles, type WorktreeFiles } from "../ignored/listing.ts";
import { Redirects } from "../redirects.ts";
import { buildKeyOf } from "./first-build.ts";
import { checkEarlierInstall } from "./install.ts";
import type { Preparation } from "./preparation.ts";

export interface Populated extends Pick<WorktreeFiles, "tracked" | "mayLeadBack"> {
  redirects: Redirect[];
  /** Identifies the install command and the lockfiles, if there is such a command. */
  installKey: string | undefined;
  /** The key of the build that the slot should have, if it lacks it. */
  missingBuild: string | undefined;
  /** Copies again whatever is missing. */
  refresh(): Promise<unknown>;
}

/** Fills a worktree that has just been reset, and removes every untracked file that an earlier task left. */
export async function populate(git: Git, worktree: Worktree, preparation: Preparation): Promise<Populated> {
  const { slot, setup, signal } = preparation;
  const source = worktree.source ?? worktree.root;
  const sandbox = preparation.sandbox?.forGit(worktree);
  const { tracked, ignored, lockfiles, attributes, mayLeadBack } = await listFiles(git, source, sandbox);
  // A reset does not convert the files that it finds unchanged. This error makes the caller start with an empty slot.
  if (slot.isReused && slot.attributes !== attributes.join()) throw new Error("The .gitattributes files have changed.");
  slot.attributes = attributes.join();
  const buildKey = await buildKeyOf(git, tracked, preparation);
  const installKey = await checkEarlierInstall(git, source, { lockfiles, ignored }, preparation);

  const privateDirectories = [preparation.agentDir, preparation.storageDir, join(source, ".subagent-apply")];
  const { PATH, VIRTUAL_ENV } = process.env;
  const input = {
    slot: slot.path,
    root: worktree.path,
    tracked,
    source,
    ignored,
    privateDirectories,
    setup: { ...setup, hasPermissionChecks: preparation.hasPermissionChecks },
    redirects: redirectsOf(worktree, preparation),
    shell: { PATH, VIRTUAL_ENV },
    buildKey,
  };
  const refresh = (): Promise<Refreshed> => runFileTask("refreshFiles", input, signal);
  const { redirects, warnings, hasBuild, hasSetTimes } = await refresh();
  // The index must learn the sources' new times, or each later reset would write those files again.
  if (hasSetTimes) await git.run(["update-index", "-q", "--refresh"]);
  for (const warning of warnings) preparation.warn(warning);
  await mkdir(join(worktree.path, worktree.prefix), { recursive: true });
  return { missingBuild: hasBuild ? undefined : buildKey, redirects, tracked, mayLeadBack, installKey, refresh };
}

/** Builds redirects to the worktree from every path by which the project's files can be reached. */
function redirectsOf(worktree: Worktree, { agentDir, storageDir, parentWorktree }: Preparation): Redirect[] {
  const { root, source = root, path } = worktree;
  const parentPaths = new Set([root, source, ...shellNameOf(source)]);
  const own = [...parentPaths].map((from) => ({ from, to: path }));
  // What led to a parent run's worktree, such as the user's checkout, now leads on to this one.
  const toOwn = new Redirects(own);
  const inherited = (parentWorktree?.redirects ?? []).flatMap(({ from, to }) => {
    const moved = toOwn.path(to);
    return moved && !parentPaths.has(from) ? [{ from, to: moved }] : [];
  });
  const list = [...own, ...inherited];
  // These may lie inside the checkout, but a worktree has no copy of them.
  const exempt = [agentDir, storageDir, worktree.commonDir].filter((directory) =>
    list.some(({ from }) => from !== directory && isInside(from, directory)),
  );
  return [...list, ...exempt.map((from) => ({ from, to: from }))];
}

/** The checkout's path as $PWD spells it. A shell that entered through a link has that path in its variables. */
function shellNameOf(checkout: string): string[] {
  for (let name = process.env.PWD ?? "/"; name !== dirname(name); name = dirname(name))
    if (existsSync(name) && realpathSync.native(name) === checkout) return [name];
  return [];
}
