import { devNull } from "node:os";
import { basename, join } from "node:path";
import { SubagentError } from "../../protocol/errors.ts";
import { clip } from "../input/issues.ts";
import { withoutGitRedirects } from "./environment.ts";
import type { Checkout } from "./record.ts";
import { runGit } from "./run-git.ts";

/** Overrides whatever in the user's configuration could run a program, hide a change or refuse a file. */
const CONFIG = [
  `core.hooksPath=${devNull}`,
  "core.fsmonitor=false",
  "core.ignoreStat=false",
  "core.splitIndex=false",
  "core.safecrlf=false",
  "core.packedRefsTimeout=10000",
  "core.filesRefLockTimeout=2000",
  "submodule.recurse=false",
  "apply.ignoreWhitespace=no",
].flatMap((setting) => ["-c", setting]);

const [NAME, EMAIL] = ["pi-subagent-pool", "subagent@pi.invalid"];
const ENVIRONMENT = {
  GIT_AUTHOR_NAME: NAME,
  GIT_AUTHOR_EMAIL: EMAIL,
  GIT_COMMITTER_NAME: NAME,
  GIT_COMMITTER_EMAIL: EMAIL,
  // Without this, `git status` would rewrite the user's index.
  GIT_OPTIONAL_LOCKS: "0",
  GIT_TERMINAL_PROMPT: "0",
  LC_ALL: "C",
};

interface Options {
  input?: string;
  /** An exit code that is an answer, not a failure. */
  allow?: number;
}

/** Git in one place. A command that fails always rejects, so it can never be read as "no changes". */
export class Git {
  readonly cwd: string;
  readonly #env: NodeJS.ProcessEnv;
  readonly #config: string[];
  readonly #signal: AbortSignal | undefined;

  constructor(cwd: string, env: NodeJS.ProcessEnv = {}, signal?: AbortSignal, config: string[] = []) {
    this.cwd = cwd;
    this.#env = env;
    this.#signal = signal;
    this.#config = config;
  }

  /** The same place, with more variables. */
  with(env: NodeJS.ProcessEnv): Git {
    return new Git(this.cwd, { ...this.#env, ...env }, this.#signal, this.#config);
  }

  /** Inside a run's worktree. It is named outright, since the agent may have removed or replaced its `.git` file. */
  inside(checkout: Checkout): Git {
    const env = { ...this.#env, GIT_DIR: adminDirectory(checkout), GIT_WORK_TREE: checkout.path };
    // We checked these files out ourselves, so their modes can be trusted whatever the user's own disk does.
    return new Git(checkout.path, env, this.#signal, process.platform === "win32" ? [] : ["-c", "core.fileMode=true"]);
  }

  async run(args: string[], { input = "", allow }: Options = {}): Promise<string> {
    const env = { ...withoutGitRedirects(process.env), ...ENVIRONMENT, ...this.#env };
    const call = { args: [...CONFIG, ...this.#config, ...args], cwd: this.cwd, env, input };
    const { exitCode, stdout, stderr } = await runGit(call, this.#signal);
    if (exitCode === 0 || (allow !== undefined && exitCode === allow)) return stdout;
    throw new SubagentError("WORKTREE_FAILED", `git ${args[0]} failed: ${clip(stderr, 2000)}`);
  }

  /** For a command with `-z`. */
  async list(args: string[], options?: Options): Promise<string[]> {
    return (await this.run(args, options)).split("\0").filter(Boolean);
  }

  /** Undefined when the name stands for nothing. */
  async resolve(name: string): Promise<string | undefined> {
    return (await this.run(["rev-parse", "--quiet", "--verify", name], { allow: 1 })) || undefined;
  }

  commit(tree: string, parents: string[], message: string): Promise<string> {
    return this.run(["commit-tree", "--no-gpg-sign", tree, ...parents.flatMap((parent) => ["-p", parent])], {
      input: message,
    });
  }

  changedFiles(from: string, to: string): Promise<string[]> {
    return this.list(["diff-tree", "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none", from, to]);
  }

  /** Git writes the file itself, so that no byte of it passes through a string. */
  async writePatch(from: string, to: string, file: string, paths: string[] = []): Promise<void> {
    const format = [
      "--patch",
      "--binary",
      "--full-index",
      "--unified=3",
      "--no-renames",
      "--no-ext-diff",
      "--no-textconv",
    ];
    await this.run([
      "diff-tree",
      "-r",
      ...format,
      "--ignore-submodules=none",
      `--output=${file}`,
      from,
      to,
      "--",
      ...paths.map(literal),
    ]);
  }
}

/** For objects and refs. It works even when the parent's own worktree has gone. */
export function sharedGit({ commonDir }: Checkout): Git {
  return new Git(commonDir, { GIT_DIR: commonDir });
}

/** Where git keeps a worktree's HEAD and index. It takes the name of the directory, which is unique. */
export function adminDirectory({ commonDir, path }: Checkout): string {
  return join(commonDir, "worktrees", basename(path));
}

export function literal(path: string): string {
  return `:(literal)${path}`;
}

export function nulSeparated(items: string[]): string {
  return items.map((item) => `${item}\0`).join("");
}
