// Gives a worktree what git does not check out: submodules, and the ignored files of the user's checkout.

import { createHash } from "node:crypto";
import { existsSync, realpathSync } from "node:fs";
import { lstat, mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Confinement } from "../../protocol/sandbox.ts";
import type { Checkout, Redirect } from "../domain/checkout.ts";
import type { WorktreeSetup } from "../domain/options.ts";
import { ignore } from "../shared/errors.ts";
import { isInside } from "../shared/paths.ts";
import { isLockfile } from "./file-kinds.ts";
import { runFileTask } from "./files/client.ts";
import type { Refreshed } from "./files/refresh.ts";
import type { Git } from "./git.ts";
import { listFiles, type WorktreeFiles } from "./listing.ts";
import type { Slot } from "./pool.ts";
import { Redirects } from "./redirects.ts";
import { slotPaths } from "./slot.ts";

export interface Preparation {
  runId: string;
  agentDir: string;
  storageDir: string;
  /** Where the set-up's output is written. */
  logFolder: string;
  slot: Slot;
  setup: WorktreeSetup;
  /** The parent run's worktree, if this run starts from it. */
  parentCheckout: Checkout | undefined;
  /** Confines the snapshot, if a sandboxed run wrote the files that this run starts from. */
  parentSandbox?: Confinement;
  /** Whether the run's tool calls go through a permission check. */
  hasPermissionChecks: boolean;
  sandbox?: { forUsersCommands(checkout: Checkout): Confinement; forGit(checkout: Checkout): Confinement };
  signal: AbortSignal;
  warn(text: string): void;
}

export interface Populated extends Pick<WorktreeFiles, "tracked" | "mayLeadBack"> {
  redirects: Redirect[];
  /** Identifies the install command and the lockfiles, if there is such a command. */
  installKey: string | undefined;
  /** Copies again whatever is missing. */
  refresh(): Promise<unknown>;
}

/** Fills a worktree that has just been reset, and removes every untracked file that an earlier task left. */
export async function populate(git: Git, checkout: Checkout, preparation: Preparation): Promise<Populated> {
  const { slot, setup, signal } = preparation;
  const source = checkout.source ?? checkout.root;
  const { tracked, ignored, lockfiles, mayLeadBack } = await listFiles(git, source);
  const installKey = setup.install && (await installKeyOf(setup.install, lockfiles, source, ignored));
  if (slot.installed && !(slot.installed === installKey && (await applyInstalledEdits(git, slot))))
    await forgetInstall(slot, signal);

  const privateDirectories = [preparation.agentDir, preparation.storageDir, join(source, ".subagent-apply")];
  const { PATH, VIRTUAL_ENV } = process.env;
  const input = {
    ...{ slot: slot.path, root: checkout.path, tracked, source, ignored, privateDirectories },
    setup: { ...setup, hasPermissionChecks: preparation.hasPermissionChecks },
    redirects: redirectsOf(checkout, preparation),
    shell: { PATH, VIRTUAL_ENV },
  };
  const refresh = (): Promise<Refreshed> => runFileTask("refreshFiles", input, signal);
  const { redirects, warnings } = await refresh();
  for (const warning of warnings) preparation.warn(warning);
  await mkdir(join(checkout.path, checkout.prefix), { recursive: true });
  return { redirects, tracked, mayLeadBack, installKey, refresh };
}

/** Removes what the install command made in this slot, so that it runs again. */
export async function forgetInstall(slot: Slot, signal: AbortSignal): Promise<void> {
  await runFileTask("removePath", slotPaths(slot.path).installed, signal);
  slot.installed = undefined;
}

/** The file that holds what the install command did to tracked files. */
export function installedEditsOf(slot: Slot): string {
  return join(slotPaths(slot.path).installed, "edits.patch");
}

/** Reapplies the install command's edits, which the reset undid. Resolves to false if they no longer apply. */
async function applyInstalledEdits(git: Git, slot: Slot): Promise<boolean> {
  if (!existsSync(installedEditsOf(slot))) return true;
  return git.run(["apply", "--whitespace=nowarn", installedEditsOf(slot)]).then(
    () => true,
    () => false,
  );
}

async function installKeyOf(command: string, lockfiles: string[], source: string, ignored: string[]): Promise<string> {
  const changeTimes = await Promise.all(
    ignored.filter(isLockfile).map(async (path) => (await lstat(join(source, path)).catch(ignore))?.ctimeMs),
  );
  return createHash("sha256")
    .update(JSON.stringify([command, lockfiles, changeTimes]))
    .digest("hex");
}

/** Builds redirects to the worktree from every path by which the project's files can be reached. */
function redirectsOf(checkout: Checkout, { agentDir, storageDir, parentCheckout }: Preparation): Redirect[] {
  const { root, source = root, path } = checkout;
  const names = new Set([root, source, ...shellNameOf(source)]);
  const own = [...names].map((from) => ({ from, to: path }));
  const mapping = new Redirects(own);
  const inherited = (parentCheckout?.redirects ?? []).flatMap(({ from, to }) => {
    const moved = mapping.path(to);
    return moved && !names.has(from) ? [{ from, to: moved }] : [];
  });
  const list = [...own, ...inherited];
  const exempt = [agentDir, storageDir, checkout.commonDir].filter((directory) =>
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
