import { once } from "node:events";
import * as v from "valibot";
import type { AttemptGuest, AttemptHost } from "../../protocol/endpoints.ts";
import type { Job } from "../../protocol/job.ts";
import {
  AttemptSummary,
  CommandResult,
  ModelRequest,
  ProposedCall,
  Question,
  Report,
  RuntimeCall,
} from "../../protocol/messages.ts";
import { Ending } from "../../protocol/outcome.ts";
import { FirstEnding } from "../domain/states.ts";
import { runtimeOf } from "../pi-adapter/internals.ts";
import type { Lease } from "../pool/pool.ts";
import { endCommands, groupMembers } from "../processes/commands.ts";
import { onAbort, unlessAborted, within } from "../shared/async.ts";
import { endings } from "../shared/endings.ts";
import { ignore, messageOf } from "../shared/errors.ts";
import { commandsOf } from "../store/clean-up.ts";
import { type ActiveAttempt, type Attribution, activeAttempts, attributeCrash } from "./crash-attribution.ts";
import type { Delegation } from "./delegation.ts";
import type { RunDependencies } from "./dependencies.ts";
import { FileLocks } from "./relay/file-locks.ts";
import { ModelRelay } from "./relay/model-relay.ts";
import { askUser } from "./relay/questions.ts";
import { checkToolCall } from "./relay/tool-checks.ts";
import type { Run } from "./run.ts";
import { AttemptTimeout } from "./timeout.ts";
import { Verifier } from "./verifier.ts";

/** The time that a worker may take, beyond the grace period, to end its child processes and reply. */
const CLEAN_UP_MS = 500;
/** A run ID that no process is marked with, so that `endCommands` ends only the commands that it is given. */
const NO_RUN = "none";

let serial = 0;

/** The main thread's side of one attempt, from a leased worker to its release. */
export class Attempt {
  readonly ending: FirstEnding = new FirstEnding();
  readonly #relay: ModelRelay;
  /** Set if the worker dies. */
  attribution: Attribution | undefined;
  readonly #run: Run;
  readonly #lease: Lease;
  readonly #key: string;
  readonly #active: ActiveAttempt;
  readonly #guest: AttemptGuest;
  readonly #files: FileLocks;
  readonly #verifier: Verifier;
  readonly #calls = new Map<number, AbortController>();
  /** Resolves when the worker has closed the session, or to undefined if the worker died or failed first. */
  readonly #summary: Promise<AttemptSummary | undefined>;
  #trackingOrphans: Promise<unknown> = Promise.resolve();
  readonly #unwatchWorker: () => void;
  #hasSettled = false;

  constructor(run: Run, lease: Lease, job: Job, { installation: { sdk, ai }, delegation, store }: RunDependencies) {
    const { worker } = lease;
    this.#run = run;
    this.#lease = lease;
    this.#files = new FileLocks(sdk);
    this.#active = { runId: run.id, worker, isShared: job.isShared, extensionCalls: new Set() };
    activeAttempts.add(this.#active);
    this.#key = String(++serial);
    this.#guest = worker.remote.attempts[this.#key] as AttemptGuest;
    const { timeoutMs } = run.plan.request;
    const timeout = new AttemptTimeout(timeoutMs, () => this.ending.offer(endings.timedOut(timeoutMs as number)));
    this.#relay = new ModelRelay(run, this.#guest, this.ending, timeout, ai);
    this.#verifier = new Verifier(
      run,
      store,
      timeout,
      (...check) => this.#runVerifyCommand(...check),
      this.ending.signal,
    );
    worker.attempts[this.#key] = this.#host(delegation);
    const steer = (message: string): void => void this.#guest.steer(message).catch(ignore);
    run.on("steer", steer);

    this.#unwatchWorker = onAbort(worker.died, () => {
      this.attribution = attributeCrash(this.#active);
      this.ending.offer(endings.crashed(worker.died.reason, run.runningTool));
    });
    const unwatchRun = onAbort(run.ending.signal, async () => this.ending.offer(await run.ending.decided));
    onAbort(this.ending.signal, () => {
      unwatchRun();
      timeout.pause();
      run.off("steer", steer);
      if (!this.#hasSettled) this.#guest.abort().catch(ignore);
    });

    const closed = worker.remote.run(this.#key, job).then((answer) => v.parse(AttemptSummary, answer));
    const rejected = (error: unknown): undefined =>
      void this.ending.offer(endings.crashed(`failed (${messageOf(error)})`, run.runningTool));
    this.#summary = unlessAborted(worker.died, closed.catch(rejected));
  }

  /** Releases the worker, killing it if it does not respond. Call it once the ending is decided. */
  async close(): Promise<void> {
    const { plan } = this.#run;
    const { worker } = this.#lease;
    const grace = plan.settings.stopGraceMs + ((await this.ending.decided).state === "completed" ? CLEAN_UP_MS : 0);
    const summary = await within(grace, this.#summary);
    // A worker that still responds is not killed, so that it can reap its child processes and finish its other runs.
    if (
      !summary &&
      !worker.died.aborted &&
      !(await worker.answersWithin(this.#active.isShared ? Math.max(grace, CLEAN_UP_MS) : CLEAN_UP_MS))
    ) {
      worker.kill("stopped responding");
    }
    delete worker.attempts[this.#key];
    await this.#trackingOrphans;
    if (summary?.ranCommands ?? true) await this.#endCommands();
    this.#unwatchWorker();
    activeAttempts.delete(this.#active);
    await this.#lease.release(summary?.reusable ?? false);
    this.#files.releaseAll();
    // A tool that ignored the abort may have started more commands while the worker was being released.
    if (!summary) await this.#endCommands();
    this.#run.forgetCommands();
    await this.#verifier.close();
    // A request may have replaced a single-use token. Pi no longer waits for that once it has replaced the session.
    await within(
      plan.settings.stopGraceMs,
      runtimeOf(this.#run.services.models).settleCredentialWrites().catch(ignore),
    );
  }

  async #endCommands(): Promise<void> {
    const warning = await endCommands(commandsOf(this.#run.record));
    if (warning) this.#run.warn(warning);
  }

  #host(delegation: Delegation): AttemptHost {
    const run = this.#run;
    return {
      report: async (report) => this.#receive(v.parse(Report, report)),
      stream: async (request) =>
        this.#call(v.parse(ModelRequest, request), (call, signal) => this.#relay.stream(call, signal)),
      ask: async (question) => this.#call(v.parse(Question, question), (call, signal) => askUser(run, call, signal)),
      checkToolCall: async (sent) =>
        this.#call(v.parse(ProposedCall, sent), (call, signal) => checkToolCall(run, call, signal)),
      delegate: async (callId, tool, args) =>
        this.#call({ callId }, (_, signal) => delegation.callTool(run, tool, args, signal)),
      callRuntime: async (call) => this.#relay.callRuntime(v.parse(RuntimeCall, call)),
      lockFile: async (callId, sent) => {
        const file = v.parse(v.string(), sent);
        await this.#files.acquire(callId, file);
        if (run.checkout) await (await import("../worktrees/written-files.ts")).noteWrite(run.checkout, file);
      },
      cancel: async (callId) => {
        this.#calls.get(callId)?.abort();
        this.#files.release(callId);
      },
      settle: async (sent, steersSeen) => this.#settle(this.#relay.explain(v.parse(Ending, sent)), steersSeen),
    };
  }

  async #settle(outcome: Ending, steersSeen: number): Promise<boolean | string> {
    const run = this.#run;
    const { verify } = run.plan.settings;
    const isDone = (): boolean =>
      outcome.state === "completed" && steersSeen >= run.steers.length && !this.ending.isDecided;
    // The model was promised its background runs' outcomes, so the run cannot complete before it has received them.
    while (isDone() && run.childRuns.size > 0)
      await Promise.race([...run.childRuns, once(run, "steer", { signal: this.ending.signal }).catch(ignore)]);
    const verifyFailure =
      verify && outcome.state === "completed" && isDone()
        ? await this.#verifier.check(verify, outcome.value).catch((error) => endings.threw(error, "INTERNAL_ERROR"))
        : undefined;
    if (this.ending.isDecided) return true;
    if (typeof verifyFailure === "string") return verifyFailure;
    const ending = verifyFailure ?? outcome;
    if (ending.state === "completed" && !isDone()) return false;
    this.#hasSettled = true;
    // The run ends in this same tick, so that no steer can be accepted after its last turn.
    if (ending.state === "completed") run.complete(ending);
    this.ending.offer(ending);
    return true;
  }

  /** Runs the verify command and ends the processes it leaves. The agent's own are kept, as it may continue. */
  async #runVerifyCommand(command: string, timeoutMs: number): Promise<CommandResult> {
    await this.#trackingOrphans;
    const earlier = new Set(this.#run.record.commands);
    const result = v.parse(CommandResult, await this.#guest.verify(command, timeoutMs));
    await this.#trackingOrphans;
    const runCommands = commandsOf(this.#run.record);
    const commands = runCommands.commands.filter((known) => !earlier.has(known));
    if (commands.length > 0) await endCommands({ ...runCommands, runId: NO_RUN, commands });
    return result;
  }

  /** Serves a worker's call with a signal that aborts when the worker cancels the call or the attempt ends. */
  async #call<Call extends { callId: number }, T>(
    call: Call,
    serve: (call: Call, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    this.ending.signal.throwIfAborted();
    const controller = new AbortController();
    const unsubscribe = onAbort(this.ending.signal, () => controller.abort());
    this.#calls.set(call.callId, controller);
    try {
      return await serve(call, controller.signal);
    } finally {
      unsubscribe();
      this.#calls.delete(call.callId);
    }
  }

  #receive(report: Report): void {
    this.#run.applyReport(report);
    if (report.type === "toolCall") this.#active.extensionCalls[report.isRisky ? "add" : "delete"](report.call.id);
    if (report.type === "usage") this.#relay.countToolUsage(report.usage);
    if (report.type !== "exited" || !report.leftGroup) return;
    const tracked = groupMembers(report.pid).then((members) => {
      for (const process of members) this.#run.applyReport({ type: "spawned", process });
    });
    this.#trackingOrphans = Promise.all([this.#trackingOrphans, tracked.catch(ignore)]);
  }
}
