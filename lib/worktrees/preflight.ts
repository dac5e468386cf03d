import { constants, type Stats } from "node:fs";
import { access, lstat, readdir } from "node:fs/promises";
import { join, posix } from "node:path";
import { ignore } from "../shared/errors.ts";
import { encodePath } from "./file-names.ts";
import { type Difference, MODES } from "./git.ts";

/** Finds obstacles on disk that a merge cannot see, such as an ignored file in the way or a read-only folder. */
export class Preflight {
  readonly #root: string;
  /** The paths that the changes accepted so far will delete and write. The disk does not show them yet. */
  readonly #deleted = new Set<string>();
  readonly #written = new Set<string>();

  constructor(root: string) {
    this.#root = root;
  }

  /** Throws if something on disk blocks these changes. Otherwise records them, so later checks allow for them. */
  async clear(differences: Difference[]): Promise<void> {
    const steps = differences.filter(isOurs);
    const deleted = new Set(steps.filter((step) => !isKept(step)).map(({ path }) => path.toLowerCase()));
    const isGone = (path: string): boolean => deleted.has(path.toLowerCase()) || this.#deleted.has(path.toLowerCase());
    for (const step of steps) await this.#check(step, isGone);
    this.record(differences);
  }

  record(differences: Difference[]): void {
    for (const step of differences.filter(isOurs)) {
      if (isKept(step)) this.#written.add(step.path);
      else this.#deleted.add(step.path.toLowerCase());
    }
  }

  async #check(step: Difference, isGone: (path: string) => boolean): Promise<void> {
    const { path } = step;
    const found = await this.#stat(path);
    if (!isKept(step) && !found && !this.#written.has(path))
      throw new Error(`The changes delete ${path}, which your sparse checkout leaves out. Add it to the checkout`);
    if (isKept(step) && found?.isDirectory()) {
      const entries = await readdir(join(this.#root, path), { recursive: true, withFileTypes: true });
      const isLeft = (file: string): boolean => !isGone(posix.relative(this.#root, file));
      if (entries.some((entry) => !entry.isDirectory() && isLeft(posix.join(entry.parentPath, entry.name))))
        throw new Error(`The folder ${path} is in the way of a file. Move it`);
    }
    let nearest = ".";
    for (const folder of foldersOf(path).reverse()) {
      const holder = isGone(folder) ? undefined : await this.#stat(folder);
      if (!holder) break;
      if (!holder.isDirectory()) throw new Error(`The file ${folder} is in the way of a folder. Move it`);
      nearest = folder;
    }
    await access(encodePath(join(this.#root, nearest)), constants.W_OK).catch((cause) => {
      throw new Error(`The folder ${nearest} cannot be written. Change its permissions`, { cause });
    });
  }

  #stat(path: string): Promise<Stats | undefined> {
    return lstat(encodePath(join(this.#root, path))).catch(ignore);
  }
}

/** False if the path is a submodule both before and after, since we never change a submodule's files. */
export function isOurs({ before, after }: Difference): boolean {
  return before.mode !== MODES.submodule || after.mode !== MODES.submodule;
}

export function isKept({ after }: Difference): boolean {
  return after.mode !== MODES.absent;
}

/** The folders that contain a path, nearest first. */
export function foldersOf(path: string): string[] {
  const folder = posix.dirname(path);
  return folder === "." ? [] : [folder, ...foldersOf(folder)];
}
