import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { dirname } from "node:path";
import pLimit from "p-limit";
import * as v from "valibot";
import type { Worktree } from "../../domain/changes/worktree.ts";
import { type RunRecord, unappliedWork } from "../../domain/record.ts";
import { bundleOf } from "../../git/bundle.ts";
import { sharedGit } from "../../git/git.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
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

/** Keeps a job's checkpoint up to date with its run, and sends only what is new. */
export class CheckpointUploader {
  readonly #options: UploaderOptions;
  readonly #limit = pLimit(1);
  #sent: { path?: string; offset: number; work?: CheckpointSummary["work"]; tree?: string } = { offset: 0 };

  constructor(options: UploaderOptions) {
    this.#options = options;
  }

  /** Resolves to false if another node has taken the job. A running run whose transcript has not grown is not sent. */
  upload(read: () => Promise<StoredRun>, isFinal = false): Promise<boolean> {
    const upload = async (): Promise<boolean> => {
      const { checkpoints, holder, snapshot } = this.#options;
      const run = await read();
      const { transcriptPath: path, state, checkout: worktree } = run.record;
      const offset = path === this.#sent.path ? this.#sent.offset : 0;
      // The transcript is read before the files, so that it never mentions an edit that the checkpoint lacks.
      const lines = await linesFrom(path, offset);
      if (state === "running" && lines.length === 0) return true;
      const reported = { record: v.parse(CheckpointSummary.entries.record, run.record), value: run.value };
      // A retry may start a new transcript, and keeps the edits of the attempt before it.
      const mayDiffer =
        state !== "running" || (offset === 0 && run.record.attempts > 1) || lines.includes('"role":"toolResult"');
      const { work, tree } = mayDiffer ? await this.#workOf(run.record) : this.#sent;
      // A worktree that is being made or removed has only some of its files. A later checkpoint makes up for this one.
      if (state === "running" && worktree && (await read()).record.checkout?.phase !== "ready") return true;
      const isNew = work && work.saved !== this.#sent.work?.saved;
      const bundle = isNew
        ? await bundleOf(sharedGit(worktree as Worktree), work.saved, snapshot, LIMITS_MIB.changes)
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
      return answer === "gap" ? upload() : answer === "written";
    };
    return this.#limit(upload);
  }

  /** The run's edits as a commit: its saved changes once it has settled, and until then its worktree as it is now. */
  async #workOf(record: RunRecord): Promise<{ work?: CheckpointSummary["work"]; tree?: string }> {
    const { checkout: worktree, transcriptPath = "" } = record;
    if (!worktree?.base) return {};
    const { base } = worktree;
    const git = sharedGit(worktree);
    if (record.changes && record.state !== "running") {
      const work = unappliedWork(record);
      return work
        ? { work: { base, saved: await resolveWork(git, work), credentialIn: record.changes.credentialIn } }
        : {};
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
  const size = (path && (await stat(path).catch(ignore))?.size) || 0;
  if (!path || size <= start) return Buffer.alloc(0);
  if (size > LIMITS_MIB.transcript * 2 ** 20)
    throw new SubagentError("AGENT_FAILED", `its transcript is larger than the limit of ${LIMITS_MIB.transcript} MiB`);
  const bytes = Buffer.concat(await createReadStream(path, { start, end: size - 1 }).toArray());
  return bytes.subarray(0, bytes.lastIndexOf(NEWLINE) + 1);
}
