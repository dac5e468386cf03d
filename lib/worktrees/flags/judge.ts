// Puts a run's changes through the rules.

import { existsSync } from "node:fs";
import { posix } from "node:path";
import type { Flag } from "../../domain/changes/flags.ts";
import type { RunRecord } from "../../domain/record.ts";
import { withScratchFile } from "../../git/bundle.ts";
import { type Git, sharedGit } from "../../git/git.ts";
import { type FileStat, type Patch, patchStats, writePatch } from "../../git/patch.ts";
import { LineCounts } from "./line-counts.ts";
import { RULES, TEST_CODE, TEST_NAME, TEST_SUPPORT } from "./rules.ts";
import { Scripts, scriptsIn, type VerifyCommand } from "./scripts.ts";

interface Diff extends Patch {
  git: Git;
  base: string;
  saved: string;
}

const MOST_FLAGS = 100;
/** No more of a script or a configuration file is parsed. */
const FILE_LIMIT = 500_000;

/** The record with its flags, judged anew. If git fails, the run stays unjudged, and `apply` meets the same error. */
export async function judged(record: RunRecord): Promise<RunRecord> {
  const unjudged = { ...record, flags: undefined, isJudged: undefined };
  if (!record.changes) return unjudged;
  try {
    const flags = await flagsOf(unjudged);
    return { ...record, flags: flags.length > 0 ? flags : undefined, isJudged: true };
  } catch {
    return unjudged;
  }
}

/** The stored flags, unless the run was never judged, or its changes must now also pass `laterCommand`. */
export async function flagsOf(record: RunRecord, laterCommand?: string): Promise<Flag[]> {
  const { changes, checkout: worktree, verifiedBy, verification } = record;
  if (!changes || !worktree?.base || !worktree.saved) return [];
  if (record.isJudged && !laterCommand) return record.flags ?? [];
  const { base, saved, prefix: directory } = worktree;
  const commands = [verifiedBy ?? verification?.verify, laterCommand].flatMap((command) =>
    command ? { command, directory, variables: verification?.verifyVariables } : [],
  );
  const diff = { ...changes, git: sharedGit(worktree), base, saved };
  if (existsSync(diff.patch)) return judge(diff, commands);
  return withScratchFile(async (patch) => {
    await writePatch(diff.git, { from: base, to: saved, file: patch });
    return judge({ ...diff, patch }, commands);
  });
}

export async function judge(diff: Diff, commands: VerifyCommand[]): Promise<Flag[]> {
  const counts = new LineCounts();
  const files = await patchStats(diff, (line) => counts.add(line));
  const flags = [
    ...(await scriptFlags(diff, commands, counts)),
    ...counts.flags(),
    ...files.flatMap((file) => lostTestFile(file, counts) ?? []),
    ...(await configurationFlags(diff)),
  ];
  return [...new Map(flags.map((flag) => [`${flag.file}\0${flag.reason}`, flag])).values()].slice(0, MOST_FLAGS);
}

async function scriptFlags(diff: Diff, commands: VerifyCommand[], counts: LineCounts): Promise<Flag[]> {
  const scripts = new Scripts((path) => read(diff.git, diff.base, path));
  for (const command of commands) await scripts.add(command);
  const flags: Flag[] = [];
  for (const file of diff.files) {
    // A test file that is run directly may still be given a test.
    if (scripts.files.has(file) && !counts.hasNewTests(file))
      flags.push({ file, reason: "changes a script that the verify command runs" });
    if (posix.basename(file) !== "package.json" || scripts.names.size === 0) continue;
    const [before, after] = await versionsOf(diff, file);
    if (!before && !scripts.manifests.has(file)) continue;
    const old = scriptsIn(before);
    const now = scriptsIn(after);
    for (const name of scripts.names)
      if (old.get(name) !== now.get(name))
        flags.push({ file, reason: `changes the script "${name}", which the verify command runs` });
  }
  return flags;
}

/** Catches what counting cannot: tests in a form that no rule knows, and a file that the runner will no longer find. */
function lostTestFile({ path: file, isEmptied, movedTo }: FileStat, counts: LineCounts): Flag | undefined {
  const isSupport = TEST_SUPPORT.test(file) && !TEST_NAME.test(file);
  if (!isEmptied || !TEST_CODE.test(file) || isSupport) return undefined;
  const isStillTestCode = movedTo !== undefined && TEST_CODE.test(movedTo);
  if (isStillTestCode && TEST_NAME.test(file) && !TEST_NAME.test(movedTo))
    return { file, reason: "is moved to a name that is not a test's" };
  if (counts.hasLostTests(file) || isStillTestCode) return undefined;
  return { file, reason: "is a test file that was deleted or emptied" };
}

async function configurationFlags(diff: Diff): Promise<Flag[]> {
  const flags: Flag[] = [];
  for (const rule of RULES.filter((rule) => rule.kind === "changes")) {
    for (const file of diff.files.filter((path) => rule.files.test(path))) {
      const parts = rule.part && (await versionsOf(diff, file)).map(rule.part);
      if (!parts || parts[0] !== parts[1]) flags.push({ file, reason: rule.reason });
    }
  }
  return flags;
}

function versionsOf({ git, base, saved }: Diff, path: string): Promise<[before: string, after: string]> {
  return Promise.all([read(git, base, path), read(git, saved, path)]);
}

/** A file's text, or "" if the commit has no such file. */
async function read(git: Git, commit: string, path: string): Promise<string> {
  const output = await git.run(["cat-file", "--batch=%(objecttype)"], { input: `${commit}:${path}\n` });
  return output.startsWith("blob\n") ? output.slice("blob\n".length, FILE_LIMIT) : "";
}
