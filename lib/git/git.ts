import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Confinement } from "../../protocol/sandbox.ts";
import type { Worktree } from "../domain/changes/worktree.ts";
import { SubagentError } from "../shared/errors.ts";
import { realPath } from "../shared/paths.ts";
import { clip } from "../shared/text/wording.ts";
import { HelperProcess } from "../system/processes/helper-process.ts";
import { type GitOptions, gitCommand } from "./command.ts";
import { decodePath } from "./file-names.ts";
import type { GitCall, GitResult } from "./git-process.ts";
import { gitDirectory } from "./layout.ts";

/** With V8's default young generation, a busy helper grows to twice the size, and each fork copies its page tables. */
const helper = new HelperProcess<GitCall, GitResult>("git-process", ["--max-semi-space-size=1"]);

export const MODES = { absent: "000000", file: "100644", executable: "100755", link: "120000", submodule: "160000" };
/** How git ends when it cannot use its input, such as a name that is no commit, or a patch that does not fit. */
export const FATAL_EXIT_CODE = 128;

/** How one path differs between two trees. */
export interface Difference {
  path: string;
  before: { mode: string; object: string };
  after: { mode: string; object: string };
}

/** Whether the path still exists after the change. */
export function isKept({ after }: Difference): boolean {
  return after.mode !== MODES.absent;
}

interface GitCommandOptions extends Partial<Pick<GitCall, "input" | "outputFile" | "encoding">> {
  /** A non-zero exit code that is a valid result and not a failure. */
  allow?: number;
  /** The same for every exit code up to this one. */
  allowUpTo?: number;
}

/** Runs git in one directory. A failed command always rejects, so it is never mistaken for "no changes". */
export class Git {
  readonly cwd: string;
  readonly #options: GitOptions;

  constructor(cwd: string, options: GitOptions = {}) {
    this.cwd = cwd;
    this.#options = options;
  }

  /** Returns a copy with more environment variables. */
  with(env: NodeJS.ProcessEnv): Git {
    return new Git(this.cwd, { ...this.#options, env: { ...this.#options.env, ...env } });
  }

  /** Returns a copy with more git settings, each as `key=value`. */
  configured(...more: string[]): Git {
    const { settings = [] } = this.#options;
    return new Git(this.cwd, { ...this.#options, settings: [...settings, ...more] });
  }

  /** Returns a copy whose commands run in this sandbox, if one is given. */
  confinedTo(sandbox: Confinement | undefined): Git {
    return new Git(this.cwd, { ...this.#options, sandbox });
  }

  /** Returns a copy that can also write in this folder, if it is confined. */
  writingTo(folder: string): Git {
    const { sandbox } = this.#options;
    return sandbox
      ? this.confinedTo({ ...sandbox, rules: [...sandbox.rules, { path: realPath(folder), access: "write" }] })
      : this;
  }

  /** Returns a copy that uses this git directory and these files. */
  at(gitDir: string, workTree: string): Git {
    return new Git(workTree, this.#options).with({ GIT_DIR: gitDir, GIT_WORK_TREE: workTree });
  }

  /** Returns a copy for a run's repository, whichever this one is for. It sets GIT_DIR, so git never looks for another. */
  inside(worktree: Worktree): Git {
    const git = this.at(gitDirectory(worktree), worktree.path).confinedTo(worktree.sandbox);
    // We checked these files out ourselves, so their modes and times can be trusted whatever the user's own disk does.
    const trusted = ["core.fileMode=true", "core.trustCtime=true", "core.checkStat=default"];
    return process.platform === "win32" ? git : git.configured(...trusted);
  }

  /** Like `run`, but resolves to the exit code and the error output too. */
  async attempt(args: string[], options: GitCommandOptions = {}): Promise<GitResult> {
    const { input = "", outputFile, encoding = "utf8", allow, allowUpTo = 0 } = options;
    const call = { ...gitCommand(args, this.cwd, this.#options), input, outputFile, encoding };
    const result = await helper.run(call, this.#options.signal);
    if (result.exitCode !== undefined && (result.exitCode <= allowUpTo || result.exitCode === allow)) return result;
    throw new SubagentError("WORKTREE_FAILED", `git ${args[0]} failed: ${clip(result.stderr, 2000)}`);
  }

  /** Resolves to the output, without its last line break. */
  async run(args: string[], options?: GitCommandOptions): Promise<string> {
    return (await this.attempt(args, options)).stdout;
  }

  /** The file that holds the real index. */
  async indexFile(): Promise<string> {
    const gitDir = this.#options.env?.GIT_DIR;
    if (gitDir) return join(gitDir, "index");
    const plain = join(this.cwd, ".git", "index");
    return existsSync(plain) ? plain : this.run(["rev-parse", "--path-format=absolute", "--git-path", "index"]);
  }

  /** Runs a command that has `-z`, and splits its output at the NULs. */
  async list(args: string[], options?: GitCommandOptions): Promise<string[]> {
    return (await this.run(args, options)).split("\0").filter(Boolean);
  }

  /** Resolves a revision to its object ID, or to undefined if it does not exist. */
  async resolve(name: string): Promise<string | undefined> {
    return (await this.run(["rev-parse", "--quiet", "--verify", name], { allow: 1 })) || undefined;
  }

  /** Without `--missing-ok`, a partial clone would download every blob that the index names. */
  writeTree(): Promise<string> {
    return this.run(["write-tree", "--missing-ok"]);
  }

  /** The tree with these entries changed, in their order. */
  async treeWith(tree: string, entries: Pick<Difference, "path" | "after">[]): Promise<string> {
    if (entries.length === 0) return tree;
    return withScratchIndex(this, async (git) => {
      await git.run(["read-tree", tree]);
      const input = nulSeparated(entries.map(({ path, after }) => `${after.mode} ${after.object}\t${path}`));
      await git.run(["update-index", "-z", "--index-info"], { input });
      return git.writeTree();
    });
  }

  /** Does to each path what the flag of `git update-index` says. */
  async updateIndex(flag: string, paths: string[]): Promise<void> {
    if (paths.length > 0) await this.run(["update-index", flag, "-z", "--stdin"], { input: nulSeparated(paths) });
  }

  /** Sets or, for undefined, deletes several refs with one git command. */
  async updateRefs(refs: [ref: string, commit: string | undefined][]): Promise<void> {
    const input = refs.map(([ref, commit]) => (commit ? `update ${ref} ${commit}\n` : `delete ${ref}\n`)).join("");
    if (input) await this.run(["update-ref", "--stdin"], { input });
  }

  commit(tree: string, parents: string[], message: string): Promise<string> {
    return this.run(["commit-tree", "--no-gpg-sign", tree, ...parents.flatMap((parent) => ["-p", parent])], {
      input: message,
    });
  }

  /** Resolves several revisions with one git command. */
  async resolveAll(names: string[]): Promise<(string | undefined)[]> {
    const lines = await this.run(["cat-file", "--batch-check=%(objectname)"], { input: `${names.join("\n")}\n` });
    return lines.split("\n").map((line) => (line.includes(" ") ? undefined : line));
  }

  async reflog(ref: string): Promise<{ commit: string; subject: string }[]> {
    const format = ["--no-show-signature", "--format=%H %gs", "-z"];
    const entries = await this.list(["log", "--walk-reflogs", "--ignore-missing", ...format, ref, "--"]);
    return entries.map((entry) => ({ commit: entry.split(" ", 1).join(), subject: entry.replace(/^\w+ /, "") }));
  }

  async differences(from: string, to: string): Promise<Difference[]> {
    if (from === to) return [];
    const raw = await this.run(["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", from, to], {
      encoding: "latin1",
    });
    return [...raw.matchAll(/:(\d+) (\d+) (\w+) (\w+) \w+\0([^\0]+)\0/g)].map(
      ([, oldMode = "", mode = "", oldObject = "", object = "", path = ""]) => ({
        path: decodePath(path),
        before: { mode: oldMode, object: oldObject },
        after: { mode, object },
      }),
    );
  }

  async changedFiles(from: string, to: string): Promise<string[]> {
    return (await this.differences(from, to)).map(({ path }) => path);
  }
}

/** Git in the user's repository, for objects and refs. It works even if the parent's worktree has been removed. */
export function sharedGit({ commonDir }: Pick<Worktree, "commonDir">): Git {
  return new Git(commonDir, { env: { GIT_DIR: commonDir } });
}

/** Calls `work` with a temporary index, which is never sparse, in a directory that is removed afterwards. */
export async function withScratchIndex<T>(git: Git, work: (git: Git, directory: string) => Promise<T>): Promise<T> {
  const directory = await mkdtemp(join(tmpdir(), "subagent-index-"));
  const whole = git.writingTo(directory).configured("core.sparseCheckout=false", "index.sparse=false");
  return work(whole.with({ GIT_INDEX_FILE: join(directory, "index") }), directory).finally(() =>
    rm(directory, { recursive: true, force: true }),
  );
}

export function nulSeparated(items: string[]): string {
  return items.map((item) => `${item}\0`).join("");
}
