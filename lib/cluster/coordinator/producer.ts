import pLimit from "p-limit";
import type { BatchContext } from "../../batch/backend.ts";
import { digest, type Task } from "../../batch/task.ts";
import type { RunRequest } from "../../domain/request.ts";
import { messageOf, SubagentError } from "../../shared/errors.ts";
import { CheckpointUploader } from "../checkpoint-uploader.ts";
import { jobSpecOf } from "../job-spec.ts";
import { Redactor } from "../redactor.ts";
import { CheckpointStore } from "../redis/checkpoint-store.ts";
import type { RemoteQueue } from "../redis/remote-queue.ts";
import { type QueueJob, VERSION } from "../wire.ts";

const POSTS_AT_ONCE = 64;

/** Puts tasks on the queue. To post one that is there already changes nothing. */
export class JobProducer {
  readonly #remoteQueue: RemoteQueue;
  readonly #context: BatchContext;
  readonly #code: { root: string; snapshot: string };
  readonly #inTurn = pLimit(POSTS_AT_ONCE);
  /** By a task's options: the name of its terms, and the options with those that its role adds. */
  readonly #terms = new Map<string, Promise<{ name: string; options: Partial<RunRequest> }>>();
  readonly #redactor = new Redactor();
  readonly #warnings = new Set<string>();
  #isClosed = false;

  constructor(remoteQueue: RemoteQueue, context: BatchContext, code: { root: string; snapshot: string }) {
    this.#remoteQueue = remoteQueue;
    this.#context = context;
    this.#code = code;
  }

  get isEmpty(): boolean {
    return this.#inTurn.activeCount + this.#inTurn.pendingCount === 0;
  }

  /** `onPosted` is called before the outbox counts as empty, and never once it is closed. */
  post(task: Task, onPosted: (job: QueueJob) => void): Promise<void> {
    return this.#inTurn(async () => {
      if (this.#isClosed) return;
      const [id, { name, options }] = await Promise.all([this.#context.queue.claim(task), this.#termsFor(task)]);
      if (task.unfinished) await this.#sendEarlierTurns(id, task, name);
      const request = { ...options, label: String(task.key), ...task.request };
      await this.#remoteQueue.queue.add("task", { version: VERSION, request, terms: name }, { jobId: id });
      onPosted({ version: VERSION, id, request, terms: name });
    });
  }

  /** They are sent again with the next task that has them. */
  forgetTerms(): void {
    this.#terms.clear();
  }

  close(): void {
    this.#isClosed = true;
  }

  #warn(warning: string): void {
    if (!this.#warnings.has(warning)) this.#context.tell(`Warning: ${warning}`);
    this.#warnings.add(warning);
  }

  #termsFor({ request, verify }: Task): Promise<{ name: string; options: Partial<RunRequest> }> {
    const { prompt, label, worktree, ...options } = request;
    const send = async (): Promise<{ name: string; options: Partial<RunRequest> }> => {
      const plan = await this.#context.plan({ prompt, ...options });
      // The task is stored as having passed this command, whatever the settings have come to say since.
      plan.settings.verify = verify;
      await this.#redactor.learn(plan, this.#context.parent);
      if (plan.settings.maxDepth > 1) this.#warn("maxDepth is 1 on a queue's workers.");
      return { name: await this.#remoteQueue.addSpec(jobSpecOf(plan, this.#code.root)), options: plan.request };
    };
    const terms = this.#terms.get(digest(options)) ?? send();
    this.#terms.set(digest(options), terms);
    return terms;
  }

  async #sendEarlierTurns(id: string, { key }: Task, terms: string): Promise<void> {
    const { queue } = this.#remoteQueue;
    const checkpoints = new CheckpointStore(this.#remoteQueue, id);
    // Its answer must not pass for one on today's terms.
    if (((await queue.getJob(id))?.data.terms ?? terms) !== terms)
      await Promise.all([queue.remove(id), checkpoints.remove()]);
    const uploader = new CheckpointUploader({
      checkpoints,
      holder: "",
      snapshot: this.#code.snapshot,
      redactor: this.#redactor,
    });
    await uploader
      .send(() => this.#context.manager.find(id))
      .catch((cause) => {
        const reason = `Task ${key} cannot go on elsewhere, since ${messageOf(cause)}. Finish it without --queue.`;
        throw new SubagentError("AGENT_FAILED", reason, { cause });
      });
  }
}
