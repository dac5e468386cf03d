import { lstatSync, renameSync, rmSync, type Stats } from "node:fs";
import { chmod, chown, lstat, mkdir, mkdtemp, readdir, rm, rmdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import pLimit from "p-limit";
import { ignore } from "../shared/errors.ts";
import { fileVersion } from "../shared/file-version.ts";
import { type AppliedChange, logApplied } from "./applied-log.ts";
import { encodePath } from "./file-names.ts";
import { type Difference, type Git, MODES, nulSeparated, withScratchIndex } from "./git.ts";
import { foldersOf, isKept, isOurs } from "./preflight.ts";

/** The staging folder. It is in the checkout, since a rename cannot cross filesystems, and has its own .gitignore. */
const STAGING = ".subagent-apply";
const READS_AT_ONCE = 8;

export class ChangedMeanwhile extends Error {}

/** Updates a checkout's files from one tree to another. Each is renamed into place, so none is ever half written. */
export class Replacement {
  readonly #git: Git;
  readonly #staged: string;
  /** The start time, by the filesystem's clock. A file that changed after it is not the version that was merged. */
  readonly #beganAt: number;
  #steps: Difference[] = [];

  /** Starts a replacement. Call it before reading the checkout's files, so that later edits are detected. */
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

  /** Stages the new files without changing the user's. The changes must already have passed `Preflight`. */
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
      if (isKept(step)) await mkdir(this.#target(dirname(step.path)), { recursive: true });
      if (isKept(step) && (await lstat(target).catch(ignore))?.isDirectory()) await removeIfEmpty(String(target));
      // These calls are synchronous, to leave as little time as possible between the check and the change.
      const found = lstatSync(target, { throwIfNoEntry: false });
      if (found && !found.isDirectory() && found.ctimeMs >= this.#beganAt)
        throw new ChangedMeanwhile(`Something else keeps writing to ${step.path}`);
      if (isKept(step)) renameSync(this.#source(step.path), target);
      else if (!found?.isDirectory()) rmSync(target, { force: true });
      if (!isKept(step)) await this.#removeEmptyFolders(step.path);
    }
  }

  /** Removes the staging folder, including anything that a killed apply left there. */
  async tidy(): Promise<void> {
    await rm(this.#target(STAGING), { recursive: true, force: true, maxRetries: 3 }).catch(ignore);
  }

  /** Writes the applied log before any file changes, so that it also covers an apply that is killed half-way. */
  async #log(differences: Difference[]): Promise<void> {
    const changes = await pLimit(READS_AT_ONCE).map(differences, async ({ path }): Promise<AppliedChange> => {
      const target = this.#target(path);
      return [String(target), await fileVersion(target), await fileVersion(this.#source(path))];
    });
    await logApplied(this.#git, changes);
  }

  /** Keeps a file's owner and mode. Git records only the executable bit, and would make a private file public. */
  async #keepPermissions({ path, before, after }: Difference): Promise<void> {
    const found = await this.#stat(path);
    if (!found?.isFile() || (after.mode !== MODES.file && after.mode !== MODES.executable)) return;
    const staged = this.#source(path);
    const changed = after.mode === MODES.executable ? found.mode | ((found.mode & 0o444) >> 2) : found.mode & ~0o111;
    await chown(staged, found.uid, found.gid).catch(ignore);
    await chmod(staged, before.mode === after.mode ? found.mode : changed);
  }

  async #removeEmptyFolders(path: string): Promise<void> {
    for (const folder of [path, ...foldersOf(path)])
      if (this.#target(folder) !== process.cwd()) await rmdir(this.#target(folder)).catch(ignore);
  }

  #stat(path: string): Promise<Stats | undefined> {
    return lstat(this.#target(path)).catch(ignore);
  }

  #target(path: string): string | Buffer {
    return encodePath(join(this.#git.cwd, path));
  }

  #source(path: string): string | Buffer {
    return encodePath(join(this.#staged, path));
  }
}

async function removeIfEmpty(folder: string): Promise<void> {
  for (const entry of await readdir(folder, { withFileTypes: true }))
    if (entry.isDirectory()) await removeIfEmpty(join(folder, entry.name));
  await rmdir(folder);
}
