import { constants, type Stats } from "node:fs";
import { access, lstat, readdir } from "node:fs/promises";
import { join, posix } from "node:path";
import { ignore } from "../../shared/errors.ts";
import { encodePath, foldersOf } from "../file-names.ts";
import { type Difference, Git, isKept, MODES } from "../git.ts";

/** The changes cannot be on this disk together with a file that is there, or that an earlier change writes. */
export class NameConflict extends Error {
  readonly paths: string[];

  constructor(path: string, other: string) {
    super(`${path} conflicts with ${other}, since this disk takes the two names for one. Rename one of them`);
    this.paths = [path];
  }
}

/** Finds obstacles on disk that a merge cannot see, such as an ignored file in the way or a read-only folder. */
export class Preflight {
  readonly #root: string;
  /** The paths that the changes accepted so far will delete and write. The disk does not show them yet. */
  readonly #deleted = new Set<string>();
  readonly #written = new Set<string>();
  /** The new files and their folders, by their folded names. */
  readonly #added = new Map<string, { path: string; isFolder: boolean }>();

  constructor(root: string) {
    this.#root = root;
  }

  /** Throws if something on disk blocks these changes. Otherwise records them, so later checks allow for them. */
  async approve(differences: Difference[]): Promise<void> {
    const deleted = new Set(differences.filter((difference) => !isKept(difference)).map(({ path }) => folded(path)));
    const isGone = (path: string): boolean => deleted.has(folded(path)) || this.#deleted.has(folded(path));
    for (const difference of differences) {
      refuseSubmodule(difference);
      await this.#checkPath(difference, isGone);
      await this.#checkFolders(difference.path, isGone);
      if (difference.before.mode === MODES.absent) await this.#checkName(difference.path, deleted);
    }
    this.record(differences);
  }

  record(differences: Difference[]): void {
    for (const { path } of differences.filter((difference) => !isKept(difference))) {
      this.#deleted.add(folded(path));
      this.#added.delete(folded(path));
    }
    for (const { path, before } of differences.filter(isKept)) {
      this.#written.add(path);
      if (before.mode !== MODES.absent) continue;
      this.#added.set(folded(path), { path, isFolder: false });
      for (const folder of foldersOf(path)) this.#added.set(folded(folder), { path: folder, isFolder: true });
    }
  }

  /** Git's trees tell `Notes` from `notes`, but many disks do not. `deleted` is what the same change deletes. */
  async #checkName(path: string, deleted: Set<string>): Promise<void> {
    for (const name of [path, ...foldersOf(path)]) {
      const other = deleted.has(folded(name)) ? undefined : this.#added.get(folded(name));
      // Two spellings of a folder can share one folder on disk.
      const areBothFolders = other?.isFolder && name !== path;
      const isClash = other && other.path !== name && !areBothFolders;
      if (isClash && (await this.#ignoresCase())) throw new NameConflict(name, other.path);
    }
    // The merge took the path to be free, so a file that is found there has another spelling.
    const isFreed = deleted.has(folded(path)) || this.#deleted.has(folded(path));
    const found = isFreed ? undefined : await this.#stat(path);
    if (found && !found.isDirectory() && (await this.#ignoresCase())) throw new NameConflict(path, "a file of yours");
  }

  async #ignoresCase(): Promise<boolean> {
    const [lower, upper] = await Promise.all([this.#stat(".git"), this.#stat(".GIT")]);
    if (lower && lower.ino === upper?.ino) return true;
    return (await new Git(this.#root).run(["config", "--type=bool", "--default=false", "core.ignoreCase"])) === "true";
  }

  async #checkPath(difference: Difference, isGone: (path: string) => boolean): Promise<void> {
    const { path } = difference;
    const found = await this.#stat(path);
    if (!isKept(difference) && !found && !this.#written.has(path))
      throw new Error(`The changes delete ${path}, which your sparse checkout leaves out. Add it to the checkout`);
    if (isKept(difference) && found?.isDirectory()) {
      const contents = await readdir(join(this.#root, path), { recursive: true, withFileTypes: true });
      const isLeft = (file: string): boolean => !isGone(posix.relative(this.#root, file));
      if (contents.some((it) => !it.isDirectory() && isLeft(posix.join(it.parentPath, it.name))))
        throw new Error(`The folder ${path} is in the way of a file. Move it`);
    }
  }

  /** The folders above the path must exist or be free to make, and the nearest that exists must be writable. */
  async #checkFolders(path: string, isGone: (path: string) => boolean): Promise<void> {
    let nearest = ".";
    for (const folder of foldersOf(path).reverse()) {
      const stats = isGone(folder) ? undefined : await this.#stat(folder);
      if (!stats) break;
      if (!stats.isDirectory()) throw new Error(`The file ${folder} is in the way of a folder. Move it`);
      nearest = folder;
    }
    await access(encodePath(join(this.#root, nearest)), constants.W_OK).catch((cause) => {
      throw new Error(`The folder ${nearest} cannot be written. Change its permissions`, { cause });
    });
  }

  /** A path that cannot be looked at counts as absent. `#checkFolders` then reports the folder that is the cause. */
  #stat(path: string): Promise<Stats | undefined> {
    return lstat(encodePath(join(this.#root, path))).catch(ignore);
  }
}

/** A submodule's commit is recorded in the index and in its own checkout, and neither is ours to change. */
function refuseSubmodule({ path, before, after }: Difference): void {
  if (before.mode !== MODES.submodule && after.mode !== MODES.submodule) return;
  const isMoved = before.mode === after.mode;
  const remedy = isMoved ? `Check out commit ${after.object.slice(0, 12)} there first, or use` : "Use";
  throw new Error(`It changes the submodule ${path}, which cannot be written with the rest. ${remedy} apply --branch`);
}

function folded(path: string): string {
  return path.normalize().toLowerCase();
}
