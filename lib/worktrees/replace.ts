import { lstatSync, renameSync, rmSync, type Stats } from "node:fs";
import { chmod, chown, lstat, mkdir, mkdtemp, readdir, rm, rmdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import { ignore } from "../shared/errors.ts";
import { fileVersion } from "../shared/file-version.ts";
import { type AppliedChange, logApplied } from "./applied-log.ts";
import { type Difference, type Git, MODES, nulSeparated, withScratchIndex } from "./git.ts";
import { foldersOf, isKept, isOurs } from "./preflight.ts";

/** In the checkout itself, because a rename cannot cross filesystems. It ignores itself. */
const STAGING = ".subagent-apply";
const READS_AT_ONCE = 8;

export class ChangedMeanwhile extends Error {}

/** Takes a checkout's files from one tree to another. Each is renamed into place, so it is always old or new. */
export class Replacement {
  readonly #git: Git;
  readonly #staged: string;
  /** By the filesystem's own clock. A file that has changed since is not the one that was merged. */
  readonly #beganAt: number;
  #steps: Difference[] = [];

  /** Call it before reading the files. */
  static async begin(git: Git): Promise<Replacement> {
    const home = join(git.cwd, STAGING);
    await mkdir(home, { recursive: true });
    await writeFile(join(home, ".gitignore"), "*\n");
    const staged = await mkdtemp(join(home, "files-"));
    return new Replacement(git, staged, (await lstat(staged)).ctimeMs);
  }

  private constructor(git: Git, staged: string, beganAt: number) {
    this.#git = git;
    this.#staged = staged;
    this.#beganAt = beganAt;
  }

  /** Changes none of the user's files. The caller has cleared the `Way`. */
  async prepare(from: string, to: string): Promise<void> {
    const differences = (await this.#git.differences(from, to)).filter(isOurs);
    const [written, deleted] = [differences.filter(isKept), differences.filter((step) => !isKept(step))];

    await withScratchIndex(this.#git, async (git) => {
      await git.run(["read-tree", to]);
      await git.run(["checkout-index", `--prefix=${this.#staged}/`, "-z", "--stdin"], {
        input: nulSeparated(written.map(({ path }) => path)),
      });
    });
    for (const step of written) await this.#keepPermissions(step);
    await this.#log(differences);

    // A renamed file gets its new name before it loses the old, unless the old one stands in the way.
    const paths = new Set(written.map(({ path }) => path.toLowerCase()));
    const needed = new Set([...paths].flatMap((path) => [path, ...foldersOf(path)]));
    const isInTheWay = ({ path }: Difference): boolean =>
      needed.has(path.toLowerCase()) || foldersOf(path.toLowerCase()).some((folder) => paths.has(folder));
    this.#steps = [...deleted.filter(isInTheWay), ...written, ...deleted.filter((step) => !isInTheWay(step))];
  }

  async carryOut(): Promise<void> {
    for (const step of this.#steps) {
      const target = this.#target(step.path);
      if (isKept(step)) await mkdir(join(target, ".."), { recursive: true });
      if (isKept(step) && (await lstat(target).catch(ignore))?.isDirectory()) await removeIfEmpty(target);
      // With no pause between the look and the change.
      const found = lstatSync(target, { throwIfNoEntry: false });
      if (found && !found.isDirectory() && found.ctimeMs >= this.#beganAt)
        throw new ChangedMeanwhile(`Something else keeps writing to ${step.path}`);
      if (isKept(step)) renameSync(join(this.#staged, step.path), target);
      else if (!found?.isDirectory()) rmSync(target, { force: true });
      if (!isKept(step)) await this.#removeEmptyFolders(step.path);
    }
  }

  /** Also takes away what an apply that was killed has left. */
  async tidy(): Promise<void> {
    await rm(this.#target(STAGING), { recursive: true, force: true, maxRetries: 3 }).catch(ignore);
  }

  /** Before the files change, so that an apply which is killed half-way is known too. */
  async #log(differences: Difference[]): Promise<void> {
    const changes = await pLimit(READS_AT_ONCE).map(differences, async ({ path }): Promise<AppliedChange> => {
      const target = this.#target(path);
      return [target, await fileVersion(target), await fileVersion(join(this.#staged, path))];
    });
    await logApplied(this.#git, changes);
  }

  /** Git knows only whether a file is executable, and would open a private one to everybody. */
  async #keepPermissions({ path, before, after }: Difference): Promise<void> {
    const found = await this.#look(path);
    if (!found?.isFile() || (after.mode !== MODES.file && after.mode !== MODES.executable)) return;
    const staged = join(this.#staged, path);
    const changed = after.mode === MODES.executable ? found.mode | ((found.mode & 0o444) >> 2) : found.mode & ~0o111;
    await chown(staged, found.uid, found.gid).catch(ignore);
    await chmod(staged, before.mode === after.mode ? found.mode : changed);
  }

  async #removeEmptyFolders(path: string): Promise<void> {
    for (const folder of [path, ...foldersOf(path)])
      if (this.#target(folder) !== process.cwd()) await rmdir(this.#target(folder)).catch(ignore);
  }

  #look(path: string): Promise<Stats | undefined> {
    return lstat(this.#target(path)).catch(ignore);
  }

  #target(path: string): string {
    return join(this.#git.cwd, path);
  }
}

async function removeIfEmpty(folder: string): Promise<void> {
  for (const entry of await readdir(folder, { withFileTypes: true }))
    if (entry.isDirectory()) await removeIfEmpty(join(folder, entry.name));
  await rmdir(folder);
}
