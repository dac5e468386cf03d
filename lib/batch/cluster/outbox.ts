import pLimit from "p-limit";
import { messageOf, SubagentError } from "../../../protocol/errors.ts";
import type { RunRequest } from "../../shapes/request.ts";
import { digest, type Task } from "../task.ts";
import type { Occasion } from "../venue.ts";
import { Courier } from "./courier.ts";
import { Journal } from "./journal.ts";
import { Mask } from "./mask.ts";
import type { Posting } from "./posting.ts";
import { termsOf } from "./terms.ts";
import { type Job, VERSION } from "./wire.ts";

const POSTS_AT_ONCE = 64;

/** Puts tasks on the queue. To post one that is there already changes nothing. */
export class Outbox {
  readonly #posting: Posting;
  readonly #occasion: Occasion;
  readonly #code: { root: string; snapshot: string };
  readonly #inTurn = pLimit(POSTS_AT_ONCE);
  /** By a task's options: the name of its terms, and the options with those that its role adds. */
  readonly #terms = new Map<string, Promise<{ name: string; options: Partial<RunRequest> }>>();
  readonly #mask = new Mask();
  readonly #warnings = new Set<string>();
  #isClosed = false;

  constructor(posting: Posting, occasion: Occasion, code: { root: string; snapshot: string }) {
    this.#posting = posting;
    this.#occasion = occasion;
    this.#code = code;
  }

  get isEmpty(): boolean {
    return this.#inTurn.activeCount + this.#inTurn.pendingCount === 0;
  }

  /** `onPosted` is called before the outbox counts as empty, and never once it is closed. */
  post(task: Task, onPosted: (job: Job) => void): Promise<void> {
    return this.#inTurn(async () => {
      if (this.#isClosed) return;
      const [id, { name, options }] = await Promise.all([this.#occasion.queue.claim(task), this.#termsFor(task)]);
      if (task.unfinished) await this.#sendEarlierTurns(id, task, name);
      const request = { ...options, label: String(task.key), ...task.request };
      await this.#posting.queue.add("task", { version: VERSION, request, terms: name }, { jobId: id });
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
    if (!this.#warnings.has(warning)) this.#occasion.tell(`Warning: ${warning}`);
    this.#warnings.add(warning);
  }

  #termsFor({ request, verify }: Task): Promise<{ name: string; options: Partial<RunRequest> }> {
    const { prompt, label, worktree, ...options } = request;
    const send = async (): Promise<{ name: string; options: Partial<RunRequest> }> => {
      const plan = await this.#occasion.plan({ prompt, ...options });
      // The task is stored as having passed this command, whatever the settings have come to say since.
      plan.settings.verify = verify;
      await this.#mask.learn(plan, this.#occasion.parent);
      if (plan.settings.maxDepth > 1) this.#warn("maxDepth is 1 on a queue's workers.");
      return { name: await this.#posting.addTerms(termsOf(plan, this.#code.root)), options: plan.request };
    };
    const terms = this.#terms.get(digest(options)) ?? send();
    this.#terms.set(digest(options), terms);
    return terms;
  }

  async #sendEarlierTurns(id: string, { key }: Task, terms: string): Promise<void> {
    const { queue } = this.#posting;
    const journal = new Journal(this.#posting, id);
    // Its answer must not pass for one on today's terms.
    if (((await queue.getJob(id))?.data.terms ?? terms) !== terms)
      await Promise.all([queue.remove(id), journal.remove()]);
    const courier = new Courier({ journal, holder: "", snapshot: this.#code.snapshot, mask: this.#mask });
    await courier
      .send(() => this.#occasion.manager.find(id))
      .catch((cause) => {
        const reason = `Task ${key} cannot go on elsewhere, since ${messageOf(cause)}. Finish it without --queue.`;
        throw new SubagentError("AGENT_FAILED", reason, { cause });
      });
  }
}
