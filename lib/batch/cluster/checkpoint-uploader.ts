import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { dirname } from "node:path";
import pLimit from "p-limit";
import * as v from "valibot";
import { type RunRecord, unappliedWork } from "../../domain/record.ts";
import { bundleOf } from "../../git/bundle.ts";
import { sharedGit } from "../../git/git.ts";
import { SubagentError, unlessMissing } from "../../shared/errors.ts";
import { mask, maskAll } from "../../shared/text/secrets.ts";
import type { StoredRun } from "../../store/database/format.ts";
import { credentialsAdded, keyPrints } from "../../worktrees/guards/credentials.ts";
import { fetchBack } from "../../worktrees/save/fetch-back.ts";
import { resolveWork } from "../../worktrees/save/publish.ts";
import { treeSoFar } from "../../worktrees/save/work-so-far.ts";
import type { CheckpointStore } from "./redis/checkpoint-store.ts";
import { CheckpointSummary, LIMITS_MIB } from "./wire.ts";

const NEWLINE = 0x0a;

export interface UploaderOptions {
  checkpoints: CheckpointStore;
  /** Who is writing: see `CheckpointStore`. */
  holder: string;
  /** The commit that the batch starts from. The receiver has it, so bundles leave it out. */
  snapshot: string;
}

/** `skipped` is for a running run with nothing new to send, and `fenced` for a job that another node has taken. */
type UploadOutcome = "written" | "skipped" | "fenced";

interface Edits {
  /** Absent if the run has changed nothing. */
  work?: CheckpointSummary["work"];
  /** The files of a worktree that is still in use, by which to tell that they have changed since. */
  tree?: string;
}

/** Keeps a job's checkpoint up to date with its run, and sends only what is new. */
export class CheckpointUploader {
  readonly #options: UploaderOptions;
  readonly #limit = pLimit(1);
  /** What the server has: the transcript at `path` up to the byte `offset`, and these edits. */
  #sent: Edits & { path?: string; offset: number } = { offset: 0 };

  constructor(options: UploaderOptions) {
    this.#options = options;
  }

  /** `read` is called when the uploads before this one have ended. */
  upload(read: () => Promise<StoredRun>, { isFinal = false } = {}): Promise<UploadOutcome> {
    return this.#limit(() => this.#upload(read, isFinal));
  }

  async #upload(read: () => Promise<StoredRun>, isFinal: boolean): Promise<UploadOutcome> {
    const { checkpoints, holder, snapshot } = this.#options;
    const { record, value } = await read();
    const { transcriptPath: path, checkout: worktree } = record;
    const isRunning = record.state === "running";
    const offset = path === this.#sent.path ? this.#sent.offset : 0;
    // The transcript is read before the files, so that it never mentions an edit that the checkpoint lacks.
    const lines = await linesFrom(path, offset);
    if (isRunning && lines.length === 0) return "skipped";
    const reported = { record: v.parse(CheckpointSummary.entries.record, record), value };

    // A retry may start a new transcript, and keeps the edits of the attempt before it.
    const isNewRetry = offset === 0 && record.attempts > 1;
    const mayHaveNewEdits = !isRunning || isNewRetry || lines.includes('"role":"toolResult"');
    const { work, tree } = mayHaveNewEdits ? await this.#editsOf(record) : this.#sent;
    // A worktree that is being made or removed has only some of its files. A later checkpoint makes up for this one.
    if (isRunning && worktree && (await read()).record.checkout?.phase !== "ready") return "skipped";
    const hasNewWork = worktree && work && work.saved !== this.#sent.work?.saved;
    const bundle = hasNewWork
      ? await bundleOf(sharedGit(worktree), work.saved, snapshot, LIMITS_MIB.changes)
      : undefined;

    const answer = await checkpoints.write(holder, {
      summary: { ...maskAll(reported), work, isFinal },
      offset,
      // A transcript that an earlier release wrote has not been masked.
      lines: Buffer.from(mask(lines.toString("latin1")), "latin1"),
      bundle,
    });
    this.#sent = answer === "written" ? { path, offset: offset + lines.length, work, tree } : { offset: 0 };
    // A gap means that the server lost its last writes in a crash, so everything is sent again.
    return answer === "gap" ? this.#upload(read, isFinal) : answer;
  }

  /** The run's edits as a commit: its saved changes once it has settled, and until then its worktree as it is now. */
  async #editsOf(record: RunRecord): Promise<Edits> {
    const { checkout: worktree, transcriptPath = "" } = record;
    if (!worktree?.base) return {};
    const { base } = worktree;
    const git = sharedGit(worktree);
    if (record.changes && record.state !== "running") {
      const work = unappliedWork(record);
      if (!work) return {};
      return { work: { base, saved: await resolveWork(git, work), credentialIn: record.changes.credentialIn } };
    }
    if (worktree.phase !== "ready") return this.#sent;
    const tree = await treeSoFar(worktree, dirname(transcriptPath));
    if (tree === this.#sent.tree) return this.#sent;
    const own = git.inside(worktree);
    const [head = base, original] = await own.resolveAll(["HEAD", `${base}^{tree}`]);
    if (tree === original && head === base) return { tree };
    const saved = await own.commit(tree, [...new Set([head, base])], "Work so far");
    await fetchBack(own, [saved]);
    // The machine that imports the work may not know this one's keys.
    const found = await credentialsAdded(git, base, saved, keyPrints());
    return { tree, work: { base, saved, credentialIn: found.length > 0 ? found : undefined } };
  }
}

/** The whole lines of the file from this byte on. */
async function linesFrom(path: string | undefined, start: number): Promise<Buffer> {
  if (!path) return Buffer.alloc(0);
  const size = (await stat(path).catch(unlessMissing))?.size ?? 0;
  if (size <= start) return Buffer.alloc(0);
  if (size > LIMITS_MIB.transcript * 2 ** 20)
    throw new SubagentError("AGENT_FAILED", `its transcript is larger than the limit of ${LIMITS_MIB.transcript} MiB`);
  const bytes = Buffer.concat(await createReadStream(path, { start, end: size - 1 }).toArray());
  return bytes.subarray(0, bytes.lastIndexOf(NEWLINE) + 1);
}
