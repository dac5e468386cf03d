import { realpath } from "node:fs/promises";
import { resolve } from "node:path";
import type { RunRecord } from "../../domain/record.ts";
import { fileVersion } from "../../shared/file-version.ts";
import { type AppliedVersions, appliedVersions } from "../../store/applies/applied-versions.ts";
import { ApplyLog } from "../../store/applies/apply-log.ts";
import type { RunStore } from "../../store/run-store.ts";

/** Tells whether a stored answer is out of date, as `make` would: a file that its run read has changed since. */
export class Freshness {
  readonly #cwd: string;
  readonly #store: RunStore;
  readonly #outputs: (string | undefined)[];
  /** By path. Many tasks read the same few files. */
  readonly #versions = new Map<string, Promise<string>>();
  #applied: Promise<AppliedVersions> | undefined;

  /** The batch's own `outputs` are ignored: they change on every invocation, and a task's search may have read them. */
  constructor(cwd: string, outputs: (string | undefined)[], store: RunStore) {
    this.#store = store;
    this.#outputs = outputs;
    this.#cwd = cwd;
  }

  /** The first file that has changed. A run that wrote files is never out of date, since a rerun would repeat its edits. */
  async changedFileOf(record: RunRecord): Promise<string | undefined> {
    const { state, changes, wasDiscarded, hasWritten, filesRead = {} } = record;
    if (state !== "completed" || changes || wasDiscarded || hasWritten) return undefined;
    for (const [path, version] of Object.entries(filesRead)) {
      const file = resolve(this.#cwd, path);
      if (this.#outputs.includes(file)) continue;
      const now = await this.#versionOf(file);
      if (now !== version && !(await this.#afterOurChanges(file, version)).has(now)) return path;
    }
    return undefined;
  }

  #versionOf(file: string): Promise<string> {
    const version = this.#versions.get(file) ?? fileVersion(file);
    this.#versions.set(file, version);
    return version;
  }

  /** This version of the file, and those that came from it only by applying runs' changes. */
  async #afterOurChanges(file: string, version: string): Promise<Set<string>> {
    this.#applied ??= appliedVersions(this.#cwd, (root) => new ApplyLog(this.#store, root));
    const versions = new Set([version]);
    // A file that an apply has deleted has no real path.
    const path = await realpath(file).catch(() => file);
    const changes = (await this.#applied).get(path) ?? [];
    for (const [, before, after] of changes) if (versions.has(before)) versions.add(after);
    return versions;
  }
}
