// Selects which of the checkout's ignored files are copied into a worktree.

import { existsSync, readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";
import ignoreRules from "ignore";
import { Minimatch } from "minimatch";
import type { WorktreeSetup } from "../../../domain/options.ts";
import { foldersOf } from "../../../git/file-names.ts";
import { messageOf } from "../../../shared/errors.ts";
import { readUserFile } from "../../../shared/input/user-file.ts";
import { isInside, realPath } from "../../../shared/paths.ts";
import { isAgentConfiguration, isDependencyDirectory, isSecret, mayHoldPolicy } from "../../file-kinds.ts";
import { type FilesToCopy, statsOf } from "../walk.ts";

const SIZE_LIMIT_GIB = 2;
const INCLUDE_FILE = ".worktreeinclude";

export interface Rules extends WorktreeSetup {
  /** If set, policy files are copied: a permission check may allow everything if it finds none in the worktree. */
  hasPermissionChecks?: boolean;
}

/** Properties that a path passes down to everything below it. */
interface Context {
  /** The user has listed the path, so it is copied even if it is a secret or large. */
  isNamed: boolean;
  /** The path is in a dependency, whose files are copied even if they look like secrets, as certificates do. */
  isDependency: boolean;
  /** False below a secret folder, which is entered only to look for what the user has named. */
  isDefault: boolean;
}

/** Collects the files to copy from one directory. */
export class Selection {
  readonly files: FilesToCopy = new Map();
  readonly warnings: string[] = [];
  /** Links to dependencies outside the checkout, by their real paths. They are copied as directories. */
  readonly linked = new Map<string, string>();
  /** A fingerprint of the rules. It is equal for two selections that use the same ones. */
  readonly rules: string;
  readonly #root: string;
  readonly #setup: Rules;
  readonly #privateDirectories: Set<string>;
  readonly #included: Minimatch[];
  readonly #excluded: Minimatch[];
  readonly #includeFile: ReturnType<typeof ignoreRules> | undefined;
  /** Matches what the include file's `!` lines leave out. */
  readonly #leftOut: ReturnType<typeof ignoreRules> | undefined;
  /** The bytes selected so far, for an ignored directory or for the ignored files of a tracked one. */
  readonly #sizes = new Map<string, number>();

  constructor(root: string, setup: Rules, privateDirectories: string[]) {
    const { copy = [] } = setup;
    this.#root = root;
    this.#setup = setup;
    this.#privateDirectories = new Set(privateDirectories.map((path) => realPath(path).replaceAll("\\", "/")));
    this.#included = copy.filter((glob) => !glob.startsWith("!")).map(matcherOf);
    this.#excluded = copy.filter((glob) => glob.startsWith("!")).map(matcherOf);
    const patterns = readIncludeFile(root);
    this.#includeFile = patterns ? ignoreRules({ ignorecase: false }).add(patterns) : undefined;
    this.#leftOut = patterns?.includes("!") ? ignoreRules({ ignorecase: false }).add(inverted(patterns)) : undefined;
    this.rules = JSON.stringify([setup, patterns]);
  }

  /** Adds an ignored file, or an ignored directory with its contents. */
  add(path: string): void {
    const folders = foldersOf(path).reverse();
    const stats = statsOf(`${this.#root}/${path}`);
    const isExcluded = (folder: string): boolean => this.#isExcluded(folder, `${this.#root}/${folder}`);
    if (!stats || folders.some(isExcluded)) return;
    const isNamed = folders.some((folder) => this.#isNamed(folder, true));
    const isDependency = folders.some((folder) => isDependencyDirectory(posix.basename(folder)));
    const isDefault = isDependency || !folders.some((folder) => isSecret(posix.basename(folder), true));
    const found: FilesToCopy = new Map();
    const group = stats.isFile() ? posix.dirname(path) : path;
    const before = this.#sizeOf(group);
    this.#visit(path, `${this.#root}/${path}`, { isNamed, isDependency, isDefault }, found, group);
    if (this.#isTooLarge(group)) {
      this.#sizes.set(group, before);
      this.warnings.push(
        `${path} was not copied into the worktree, since the limit for a directory's ignored files is ${SIZE_LIMIT_GIB} GiB. To copy it anyway, name it in worktreeSetup.copy.`,
      );
      return;
    }
    if (found.size === 0) return;
    for (const folder of folders) this.#addFolder(folder);
    for (const [inner, file] of found) this.files.set(inner, file);
  }

  /** Adds to `found` what is wanted at and below a path. Their sizes count towards the limit of `group`. */
  #visit(path: string, source: string, outer: Context, found: FilesToCopy, group: string): void {
    const stats = statsOf(source);
    if (!stats || this.#isExcluded(path, source)) return;
    const name = path.slice(path.lastIndexOf("/") + 1);
    const isDirectory = stats.isDirectory();
    const target = stats.isSymbolicLink() && this.#linkedDependencies(name, source);
    if (target) {
      this.linked.set(target, path);
      this.#visit(path, target, outer, found, group);
      return;
    }
    const isNamed = outer.isNamed || this.#isNamed(path, isDirectory);
    const isDefault = outer.isDefault && (outer.isDependency || !isSecret(name, isDirectory));
    const isWanted = isNamed || (isDefault && this.#isCopiedByDefault(path, isDirectory));
    if (!isDirectory) {
      if (!isWanted || !(stats.isFile() || stats.isSymbolicLink())) return;
      found.set(path, { source, stats });
      if (!isNamed) this.#sizes.set(group, this.#sizeOf(group) + stats.size);
      return;
    }
    const mayHoldNamed = this.#included.length > 0 || this.#includeFile !== undefined;
    if (!isWanted && !mayHoldNamed) return;
    const names = this.#namesIn(path, source);
    if (names.includes(".git") && isWorktree(source)) return;
    found.set(path, { source, stats });
    const countBeforeContents = found.size;
    const inner = { isNamed, isDefault, isDependency: outer.isDependency || isDependencyDirectory(name) };
    for (const child of names)
      if (!this.#isTooLarge(group)) this.#visit(`${path}/${child}`, `${source}/${child}`, inner, found, group);
    if (!isWanted && found.size === countBeforeContents) found.delete(path);
  }

  /** With a set-up command, which installs its own dependencies, only agent configuration and policy are copied. */
  #isCopiedByDefault(path: string, isDirectory: boolean): boolean {
    const { copyIgnored = true, command, hasPermissionChecks } = this.#setup;
    if (hasPermissionChecks && mayHoldPolicy(path, isDirectory)) return true;
    return copyIgnored && (!command || isAgentConfiguration(path));
  }

  #isNamed(path: string, isDirectory: boolean): boolean {
    return (
      this.#included.some((glob) => glob.match(path)) || !!this.#includeFile?.ignores(isDirectory ? `${path}/` : path)
    );
  }

  #isExcluded(path: string, source: string): boolean {
    if (this.#privateDirectories.has(source) || this.#excluded.some((glob) => glob.match(path))) return true;
    return !!this.#leftOut?.ignores(statsOf(source)?.isDirectory() ? `${path}/` : path);
  }

  #sizeOf(group: string): number {
    return this.#sizes.get(group) ?? 0;
  }

  #isTooLarge(group: string): boolean {
    return this.#sizeOf(group) > SIZE_LIMIT_GIB * 2 ** 30;
  }

  /**
   * The target of a link to dependencies that are kept outside the checkout. Through such a link, one task could change
   * them for the user and for other tasks.
   */
  #linkedDependencies(name: string, link: string): string | undefined {
    if (!isDependencyDirectory(name) || !existsSync(link)) return undefined;
    const target = realPath(link);
    const root = realPath(this.#root);
    return isInside(root, target) || isInside(target, root) || this.linked.has(target) ? undefined : target;
  }

  #namesIn(path: string, source: string): string[] {
    try {
      return readdirSync(source);
    } catch (error) {
      if (existsSync(source)) this.warnings.push(`${path} was not copied into the worktree: ${messageOf(error)}.`);
      return [];
    }
  }

  #addFolder(path: string): void {
    if (this.files.has(path)) return;
    const source = `${this.#root}/${path}`;
    const stats = statsOf(source);
    if (stats) this.files.set(path, { source, stats });
  }
}

/** Selects from all that is in a folder outside the checkout. */
export function selectContents(folder: string, rules: Rules = {}): Selection {
  const selection = new Selection(realPath(folder), rules, []);
  for (const name of readdirSync(folder)) selection.add(name);
  return selection;
}

/** Drops a glob's `!`, and the slashes at its ends. */
function matcherOf(glob: string): Minimatch {
  return new Minimatch(glob.replace(/^!?(\.?\/)?|\/$/g, ""), { dot: true, nocomment: true });
}

/** In a linked worktree, `.git` is a file that points into another repository's `worktrees` directory. */
function isWorktree(directory: string): boolean {
  const marker = `${directory}/.git`;
  return !!statsOf(marker)?.isFile() && /[\\/]worktrees[\\/]/.test(readFileSync(marker, "utf8"));
}

/** Swaps the lines with and without `!`. As they are, git's rules let no `!` line apply inside a folder that is listed. */
function inverted(patterns: string): string[] {
  return patterns
    .split("\n")
    .filter((line) => line.trim() && !line.startsWith("#"))
    .map((line) => (line.startsWith("!") ? line.slice(1) : `!${line}`));
}

function readIncludeFile(root: string): string | undefined {
  try {
    return readUserFile(`${root}/${INCLUDE_FILE}`)?.replace(/\r\n?/g, "\n");
  } catch (cause) {
    throw new Error(`${root}/${INCLUDE_FILE}: ${messageOf(cause)}.`, { cause });
  }
}
