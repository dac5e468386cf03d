// What applies and undos did to each file. A batch uses it to tell those changes from the user's own.
import { readFile } from "node:fs/promises";
import { join, normalize } from "node:path";
import * as v from "valibot";
import { Git } from "../../git/git.ts";
import { ignore, unlessMissing } from "../../shared/errors.ts";
import type { ApplyLog } from "./apply-log.ts";

/** A real path, and the file's version before and after. */
const VersionChange = v.tuple([v.string(), v.string(), v.string()]);
type VersionChange = v.InferOutput<typeof VersionChange>;

/** By path, with the oldest change first. */
export type AppliedVersions = Map<string, VersionChange[]>;

/** Format 1 kept the versions in this file of the git directory, one change to a line. */
export const OLD_LOG = "subagent-applied";
const OldLine = v.pipe(v.string(), v.parseJson(), VersionChange);

export async function appliedVersions(cwd: string, logOf: (root: string) => ApplyLog): Promise<AppliedVersions> {
  // Git fails outside a repository, where nothing can have been applied.
  const found = await new Git(cwd).run(["rev-parse", "--show-toplevel", "--absolute-git-dir"]).catch(ignore);
  const [root, gitDir] = found?.split("\n").map(normalize) ?? [];
  if (!root || !gitDir) return new Map();
  const oldLines = (await readFile(join(gitDir, OLD_LOG), "utf8").catch(unlessMissing))?.split("\n") ?? [];
  const changes = oldLines.map((line) => v.safeParse(OldLine, line)).flatMap((it) => (it.success ? [it.output] : []));
  for (const { change } of await logOf(root).entries())
    for (const { path, before, after } of change.kind === "files" ? change.files : [])
      changes.push([join(root, path), before.version, after.version]);
  return Map.groupBy(changes, ([path]) => path);
}
