// Writes a merged tree to the user's files, once and whole or not at all. Applying and undoing both do it. Each round:
//
//   1. takes a snapshot of the files, and has the caller merge onto it;
//   2. copies the files that will be replaced, and stages the new ones;
//   3. takes another snapshot, and starts a new round if the user has edited files that matter;
//   4. puts the whole change in the checkout's log, renames the files into place, and commits that entry.

import { relative } from "node:path";
import type { FilesChange, LogEntry } from "../../../domain/changes/log-entry.ts";
import { type Originals, prepareReplacement } from "../../../git/checkout/prepare-replacement.ts";
import { ChangedMeanwhile, Replacement, removeStaging } from "../../../git/checkout/replace.ts";
import { type Head, readHead } from "../../../git/head.ts";
import { currentFiles } from "../../../git/snapshot.ts";
import { messageOf, SubagentError } from "../../../shared/errors.ts";
import { listed } from "../../../shared/text/wording.ts";
import { settlePending } from "../../../store/applies/settle-apply.ts";
import type { MergeContext } from "../context.ts";
import { type Accepted, BrokenWithoutChanges } from "../queue/queue.ts";
import { addWarning, type Resolutions } from "../resolution.ts";

/** How often to merge, if the user keeps editing the files that are to be replaced. */
const MOST_ROUNDS = 5;

/** The user's files at one time. */
export interface Snapshot {
  tree: string;
  head: Head;
}

/** What the caller supplies. */
interface Transaction<Merged extends { tree: string }> {
  /** The paths that may change. They count as the user's files even if git ignores them. */
  paths(): string[];
  /** Merges on git objects alone. It is called again if the user's files change meanwhile. */
  merge(snapshot: Snapshot): Promise<Merged>;
  /** True if the result is tested or repaired, so that an edit to a file which it does not change matters too. */
  dependsOnAllFiles: boolean;
  originals?: Originals;
  /** What the runs' records gain and lose when the entry commits. */
  recordsOf(merged: Merged, snapshot: Snapshot, entry: LogEntry): Promise<Pick<LogEntry, "added" | "removed">>;
}

/** What the user could not know from "applied" or "undone". */
interface Caveats {
  /** Other files, which changed after the last test began. */
  untested: string[];
  /** The files that lost content which a filter hides from git, each with the path of its copy. */
  stripped: Map<string, string>;
}

const NO_CAVEATS: Caveats = { untested: [], stripped: new Map() };

interface FilesChanged<Merged> {
  merged: Merged;
  caveats: Caveats;
}

type FilesEntry = LogEntry & { change: FilesChange };

interface Round<Merged> {
  snapshot: Snapshot;
  merged: Merged;
  /** Whether an edit to any file since the snapshot calls for another round. */
  repeatsAfterAnyEdit: boolean;
}

/** If the user has edited a file meanwhile, nothing was written. */
type RoundResult =
  | { outcome: "done"; caveats: Caveats }
  | { outcome: "otherFileEdited" }
  | { outcome: "replacedFileEdited"; error: ChangedMeanwhile };

/** A failure whose message already says what state the files are in. */
class FilesPartlyChanged extends SubagentError {}

/** The caller must hold the checkout's lock. The user's index is never touched. */
export async function changeFiles<Merged extends { tree: string }>(
  transaction: Transaction<Merged>,
  context: MergeContext,
): Promise<FilesChanged<Merged>> {
  try {
    return await mergeAndWrite(transaction, context);
  } catch (cause) {
    if (cause instanceof BrokenWithoutChanges || cause instanceof FilesPartlyChanged || context.signal.aborted)
      throw cause;
    const reason = `${messageOf(cause).replace(/\.$/, "")}. Nothing was changed.`;
    throw new SubagentError("WORKTREE_FAILED", reason, { cause });
  }
}

export async function takeSnapshot({ git, store }: MergeContext, paths: string[]): Promise<Snapshot> {
  const head = await readHead(git);
  if (head.operation) throw new Error(`A ${head.operation} is in progress in ${git.cwd}. Finish or abort it first`);
  const skip = `${relative(git.cwd, store.folders.root).replaceAll("\\", "/")}/`;
  return { head, tree: (await currentFiles(git, { skip, evenIfIgnored: paths })).tree };
}

/** Puts each caveat beside the runs that it concerns. */
export function warnOfCaveats(resolutions: Resolutions, accepted: Accepted[], { untested, stripped }: Caveats): void {
  for (const { submission, step } of accepted) {
    const warn = (text: string): void => addWarning(resolutions, submission.run.id, text);
    if (untested.length > 0)
      warn(`These files changed during the test, so it did not cover them: ${listed(untested)}.`);
    for (const { path } of step.differences.filter(({ path }) => stripped.has(path)))
      warn(
        `A git filter hid part of ${path}, which is now gone from it. Until the run is pruned, your version is ${stripped.get(path)}.`,
      );
  }
}

async function mergeAndWrite<Merged extends { tree: string }>(
  transaction: Transaction<Merged>,
  context: MergeContext,
): Promise<FilesChanged<Merged>> {
  // A log file in the project changes all the time, so an edit to other files earns only one more test.
  let repeatsAfterAnyEdit = transaction.dependsOnAllFiles;
  let first: Snapshot | undefined;
  for (let round = 1; ; round++) {
    const snapshot = await takeSnapshot(context, transaction.paths());
    first ??= snapshot;
    refuseIfSwitched(first.head, snapshot.head);
    const merged = await transaction.merge(snapshot);
    if (context.options.dryRun) return { merged, caveats: NO_CAVEATS };

    const result = await tryToWrite(transaction, { snapshot, merged, repeatsAfterAnyEdit }, context);
    if (result.outcome === "done") return { merged, caveats: result.caveats };
    if (result.outcome === "otherFileEdited") repeatsAfterAnyEdit = false;
    else if (round >= MOST_ROUNDS) throw result.error;
  }
}

/** Makes one entry in the log, and commits or aborts it. */
async function tryToWrite<Merged extends { tree: string }>(
  transaction: Transaction<Merged>,
  round: Round<Merged>,
  context: MergeContext,
): Promise<RoundResult> {
  const { log, target } = context;
  const begun = await log.begin(target);
  let caveats = NO_CAVEATS;
  try {
    const prepared = await prepare(transaction, round, begun, context);
    caveats = prepared.caveats;
    if (round.repeatsAfterAnyEdit && caveats.untested.length > 0) {
      await abort(begun, context);
      return { outcome: "otherFileEdited" };
    }
    if (hasEffect(prepared.entry)) await writeAndCommit(prepared.entry, context);
    else await abort(begun, context);
    return { outcome: "done", caveats };
  } catch (error) {
    const isWhole = await settleAfter(error, context);
    if (isWhole) return { outcome: "done", caveats };
    if (error instanceof ChangedMeanwhile) return { outcome: "replacedFileEdited", error };
    throw error;
  }
}

function hasEffect({ change, added, removed }: FilesEntry): boolean {
  return change.files.length + added.length + removed.length > 0;
}

async function writeAndCommit(entry: FilesEntry, { git, log, target }: MergeContext): Promise<void> {
  await log.update(entry);
  await new Replacement(git, log.copiesOf(entry.id), entry.change).write();
  await removeStaging(target.root);
  await log.commit(entry);
}

async function abort(begun: LogEntry, { log, target }: MergeContext): Promise<void> {
  await removeStaging(target.root);
  await log.abort(begun);
}

/** Completes the log's entry, and touches no file of the user's. Throws `ChangedMeanwhile` if the merge is out of date. */
async function prepare<Merged extends { tree: string }>(
  transaction: Transaction<Merged>,
  { snapshot, merged }: Round<Merged>,
  begun: LogEntry,
  context: MergeContext,
): Promise<{ entry: FilesEntry; caveats: Caveats }> {
  const { git, log, signal } = context;
  const trees = { from: snapshot.tree, to: merged.tree };
  const copies = log.copiesOf(begun.id);
  const { stripped, ...replaced } = await prepareReplacement(git, {
    ...trees,
    copies,
    originals: transaction.originals,
  });
  const records = await transaction.recordsOf(merged, snapshot, begun);

  // This snapshot follows the copying, so it proves that the copies are of the files that were merged.
  const now = await takeSnapshot(context, transaction.paths());
  refuseIfSwitched(snapshot.head, now.head);
  const edited = await git.changedFiles(snapshot.tree, now.tree);
  const replacedPaths = new Set(replaced.files.map(({ path }) => path));
  const editedReplaced = edited.find((path) => replacedPaths.has(path));
  if (editedReplaced) throw new ChangedMeanwhile(editedReplaced);
  signal.throwIfAborted();

  const { branch, commit: head } = now.head;
  return {
    entry: { ...begun, ...records, change: { kind: "files", branch, head, ...trees, ...replaced } },
    caveats: { untested: transaction.dependsOnAllFiles && replacedPaths.size > 0 ? edited : [], stripped },
  };
}

/** Ends a write that has failed, in the way that the next command would after a kill. Resolves to whether it is whole. */
async function settleAfter(error: unknown, { store, target }: MergeContext): Promise<boolean> {
  const cause = messageOf(error).replace(/\.$/, "");
  const settled = await settlePending(store, target.root).catch((second) => {
    const state = `Some files may have been written, and the next command finishes or reverses that: ${messageOf(second)}`;
    throw new FilesPartlyChanged("WORKTREE_FAILED", `${cause}. ${state}`, { cause: error });
  });
  if (settled?.outcome === "mixed") throw new FilesPartlyChanged("WORKTREE_FAILED", `${cause}. ${settled.message}`);
  return settled?.outcome === "finished";
}

/** A new commit on the same branch is no switch: the files' content decides whether anything changed. */
function refuseIfSwitched(before: Head, now: Head): void {
  const nameOf = ({ branch, commit }: Head): string => branch ?? `commit ${commit.slice(0, 8)}`;
  if (nameOf(before) === nameOf(now)) return;
  throw new Error(`You switched from ${nameOf(before)} to ${nameOf(now)} meanwhile. Run it again where you want it`);
}
