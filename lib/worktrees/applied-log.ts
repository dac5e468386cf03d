// A log of what applying changes did to each file. A batch reads it to tell those changes from the user's own.

import { appendFile, readFile } from "node:fs/promises";
import { join } from "node:path";
import * as v from "valibot";
import { ignore } from "../shared/errors.ts";
import { Git } from "./git.ts";

/** A real path, and the file's version before and after. */
const AppliedChange = v.tuple([v.string(), v.string(), v.string()]);
export type AppliedChange = v.InferOutput<typeof AppliedChange>;
const Line = v.pipe(v.string(), v.parseJson(), AppliedChange);

export async function logApplied(git: Git, changes: AppliedChange[]): Promise<void> {
  await appendFile(await logOf(git), changes.map((change) => `\n${JSON.stringify(change)}`).join(""));
}

/** Reads the log, grouped by path with the oldest change first. The result is empty outside a repository. */
export async function readApplied(cwd: string): Promise<Map<string, AppliedChange[]>> {
  const text = await logOf(new Git(cwd))
    .then((log) => readFile(log, "utf8"))
    .catch(ignore);
  const lines = (text ?? "").split("\n").map((line) => v.safeParse(Line, line));
  return Map.groupBy(
    lines.flatMap(({ success, output }) => (success ? [output] : [])),
    ([path]) => path,
  );
}

async function logOf(git: Git): Promise<string> {
  return join(await git.run(["rev-parse", "--absolute-git-dir"]), "subagent-applied");
}
