import * as v from "valibot";
import { Confinement } from "../../../protocol/sandbox.ts";

/** What a run's status shows of its worktree. */
export const WorktreeLocation = v.object({ path: v.string(), branch: v.string() });
export type WorktreeLocation = v.InferOutput<typeof WorktreeLocation>;

export const Changes = v.object({
  branch: v.string(),
  /** A file for `git apply` at the root of the parent's tree. */
  patch: v.string(),
  files: v.array(v.string()),
  applied: v.optional(v.boolean()),
  /** Where they contain a credential. If present, the branch does not exist and they cannot be applied. */
  credentialIn: v.optional(v.array(v.string())),
});
export type Changes = v.InferOutput<typeof Changes>;

/** Ignored files that the agent's commands made. They are kept outside the changes, under their paths in the worktree. */
export const IgnoredFiles = v.object({
  directory: v.string(),
  count: v.number(),
  /** The paths of the first hundred files. */
  files: v.array(v.string()),
});
export type IgnoredFiles = v.InferOutput<typeof IgnoredFiles>;

export const Repository = v.object({
  /** The top of the parent's working tree. */
  root: v.string(),
  /** Present if the root is a run's worktree. Its path passes to later runs, and each of those has another ID. */
  rootId: v.optional(v.string()),
  /** The user's git directory, which has the objects and gets the runs' branches. */
  commonDir: v.string(),
  /** The parent's working directory, relative to the root. */
  prefix: v.string(),
  /** The checkout to copy ignored files from, if not the root. A queue node uses its own clone. */
  source: v.optional(v.string()),
});
export type Repository = v.InferOutput<typeof Repository>;
export type Root = Pick<Repository, "root" | "rootId">;

export function isSameRoot(a: Root, b: Root): boolean {
  return a.root === b.root && a.rootId === b.rootId;
}

/** A worktree's files at one time: a Git tree, plus the nested repositories that a tree cannot hold. */
export const FileSnapshot = v.object({ tree: v.string(), repositories: v.array(v.string()) });
export type FileSnapshot = v.InferOutput<typeof FileSnapshot>;

/** A directory of the user's, and the copy that a run uses in its place. */
export const Redirect = v.object({ from: v.string(), to: v.string() });
export type Redirect = v.InferOutput<typeof Redirect>;

/** Another run's changes, as they were when a run started from them. */
export const IncludedWork = v.object({ id: v.string(), saved: v.string() });
export type IncludedWork = v.InferOutput<typeof IncludedWork>;

/** The state of a worktree's installed dependencies. */
export const Packages = v.object({
  /** By project, a fingerprint of the manifests and lockfiles that they were installed from. */
  installedFrom: v.record(v.string(), v.string()),
  /** The user's set-up commands that have yet to succeed. */
  due: v.array(v.picklist(["install", "command"])),
  /** Why they may be wrong, as sentences. A test that fails with them blames nobody. */
  doubts: v.array(v.string()),
});
export type Packages = v.InferOutput<typeof Packages>;

/** Enough to recognise a credential, and not to recover it. */
export const KeyPrint = v.object({ start: v.string(), length: v.number(), hash: v.string() });
export type KeyPrint = v.InferOutput<typeof KeyPrint>;

/** What any manager needs to save and remove a run's worktree, and later to apply its changes. */
export const Worktree = v.object({
  ...Repository.entries,
  ...WorktreeLocation.entries,
  /**
   * Stored before each step, so that a half-made or half-removed tree is never taken for the agent's work.
   * Only a "ready" tree can hold anything that is not yet saved.
   */
  phase: v.picklist(["creating", "ready", "saved", "removed"]),
  /** The worktree pool's directory that the files come from. */
  slot: v.optional(v.string()),
  redirects: v.optional(v.array(Redirect)),
  /** The commit of the parent's files that the changes are measured from. Saving may move it to a commit on top. */
  base: v.optional(v.string()),
  /** The base that the worktree was made with. Saving sets it, since a kept worktree is saved again from there. */
  firstBase: v.optional(v.string()),
  /** The commit that the changes were saved as. */
  saved: v.optional(v.string()),
  /** The unapplied work that the run started from, newest first. Its own changes contain all of it. */
  includes: v.optional(v.array(IncludedWork)),
  /** The user's HEAD when the base was made. It differs from the base if they had uncommitted work. */
  head: v.optional(v.string()),
  /** The branch's tip, if `saved` has the user's uncommitted or ignored files: a copy without them, on top of `head`. */
  published: v.optional(v.string()),
  /** The user's ignored files that the changes add, because the run un-ignored and edited its copies. */
  keptOffBranch: v.optional(v.array(v.string())),
  /** The credentials that the run's manager knew. One that saves the work after a crash may not know them. */
  keyPrints: v.optional(v.array(KeyPrint)),
  /** When each set-up and verify command started and ended. The ignored files that they make are not the agent's. */
  commandTimes: v.optional(v.array(v.tuple([v.number(), v.number()]))),
  /** The trees before and after the set-up, and the repositories that it made. */
  setUp: v.optional(v.object({ before: v.string(), after: v.string(), repositories: v.array(v.string()) })),
  packages: v.optional(Packages),
  /** By path, the git object of each lockfile as our own install last wrote it. No scope counts that version. */
  installedLockfiles: v.optional(v.record(v.string(), v.string())),
  /** The files before the verify command ran. Present while that command may have changed them. */
  beforeVerify: v.optional(FileSnapshot),
  /**
   * For a sandboxed run, the sandbox of our own git commands in the worktree. The agent can configure a repository that
   * it makes there to run a program, which git would start when it looks at that repository.
   */
  sandbox: v.optional(Confinement),
});
export type Worktree = v.InferOutput<typeof Worktree>;

/** A worktree that has been made, and so has a base. */
export type ReadyWorktree = Worktree & { base: string };

/** Whether an agent may work there, or has left work there that is not saved yet. */
export function isReady(worktree: Worktree): worktree is ReadyWorktree {
  return worktree.phase === "ready";
}

export function assertReady(worktree: Worktree): asserts worktree is ReadyWorktree {
  if (!isReady(worktree))
    throw new Error(`The worktree ${worktree.path} is not in use: its phase is "${worktree.phase}".`);
}

/** Saved changes to carry on from, in place of the parent's present files. */
export type SavedWork = Pick<
  Worktree,
  "branch" | "saved" | "head" | "published" | "includes" | "installedLockfiles"
> & { base: string };
