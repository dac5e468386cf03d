// The main thread's side of one attempt. It serves the worker's calls, decides whether a proposed outcome ends the
// attempt, and releases the worker. If a shared worker stalls while the session only waits for the model, the attempt
// moves to another worker, so one attempt may have several placements in turn.

import { once } from "node:events";
import * as v from "valibot";
import type { AttemptHost } from "../../../protocol/endpoints.ts";
import {
  CommandResult,
  type ModelAnswer,
  ModelRequest,
  ProposedCall,
  Question,
  Report,
  RuntimeCall,
  type Verdict,
  type VerifyCall,
} from "../../../protocol/messages.ts";
import { Ending } from "../../../protocol/outcome.ts";
import { FirstEnding } from "../../domain/states.ts";
import { runtimeOf } from "../../pi/internals.ts";
import { learnStoredKeys } from "../../pi/learn-keys.ts";
import { onAbort, within } from "../../shared/async.ts";
import { endings } from "../../shared/endings.ts";
import { ignore } from "../../shared/errors.ts";
import { knownSecrets, maskAll } from "../../shared/text/secrets.ts";
import { commandsOf } from "../../store/recovery/clean-up.ts";
import { endCommands, groupMembers } from "../../system/processes/commands.ts";
import { FileLocks } from "../relay/file-locks.ts";
import { ModelRelay } from "../relay/model-relay.ts";
import { PendingTurn } from "../relay/pending-turn.ts";
import { askUser } from "../relay/questions.ts";
import { checkToolCall } from "../relay/tool-checks.ts";
import type { Run, RunDependencies } from "../run.ts";
import { Verifier } from "../verify/verifier.ts";
import type { Attribution } from "./crash-attribution.ts";
import { type Assignment, CLEAN_UP_MS, Placement } from "./placement.ts";
import { AttemptTimeout } from "./timeout.ts";

/** A run that stalls each worker that it enters must not go on to all of them. */
const MOST_MOVES = 3;
/** A run ID that no process is marked with, so that `endCommands` ends only the commands that it is given. */
const NO_RUN = "none";

/** One attempt, from a leased worker to its release. */
export class Attempt {
  readonly ending: FirstEnding = new FirstEnding();
  /** Set if the worker dies. */
  attribution: Attribution | undefined;
  readonly #run: Run;
  readonly #delegation: RunDependencies["delegation"];
  readonly #installation: RunDependencies["installation"];
  readonly #relay: ModelRelay;
  readonly #files: FileLocks;
  readonly #verifier: Verifier;
  readonly #pendingTurn = new PendingTurn();
  readonly #assign: (signal: AbortSignal) => Promise<Assignment | undefined>;
  /** Absent while the attempt is between two workers. */
  #placement: Placement | undefined;
  #moving: Promise<unknown> = Promise.resolve();
  #trackingOrphans: Promise<unknown> = Promise.resolve();
  /** Whether the worker's own outcome ended the attempt, so that it need not be told to abort. */
  #hasSettled = false;

  /** `assign` finds another worker, and resolves to undefined if its signal aborts first. */
  constructor(
    run: Run,
    first: Assignment,
    assign: (signal: AbortSignal) => Promise<Assignment | undefined>,
    { installation, delegation, store }: RunDependencies,
  ) {
    const { sdk, ai } = installation;
    this.#installation = installation;
    this.#run = run;
    this.#assign = assign;
    this.#delegation = delegation;
    this.#files = new FileLocks(sdk);
    const timeout = new AttemptTimeout(run.plan.request.timeoutMs, (ms) => this.ending.offer(endings.timedOut(ms)));
    this.#relay = new ModelRelay(run, this.ending, timeout, ai);
    this.#verifier = new Verifier(run, {
      store,
      sdk,
      timeout,
      execute: (call) => this.#runVerifyCommand(call),
      signal: this.ending.signal,
    });

    const steer = (message: string): void => this.#placement?.tell((guest) => guest.steer(message));
    run.on("steer", steer);
    const unwatchRun = onAbort(run.ending.signal, async () => this.ending.offer(await run.ending.decided));
    onAbort(this.ending.signal, () => {
      unwatchRun();
      timeout.pause();
      run.off("steer", steer);
      if (!this.#hasSettled) this.#placement?.tell((guest) => guest.abort());
    });
    this.#place(first);
  }

  /** Releases the worker, killing it if it does not respond. Call it once the ending is decided. */
  async close(): Promise<void> {
    const { stopGraceMs } = this.#run.plan.settings;
    const isCompleted = (await this.ending.decided).state === "completed";
    await this.#moving;
    const summary = await this.#placement?.close(stopGraceMs + (isCompleted ? CLEAN_UP_MS : 0));
    await this.#trackingOrphans;
    // Only the last session gives a summary, and only if it closed in time.
    const mayHaveCommands = !summary || summary.ranCommands || this.#run.moves > 0;
    if (mayHaveCommands) await this.#endCommands();
    await this.#placement?.release(summary?.reusable ?? false);
    this.#files.releaseAll();
    // A tool that ignored the abort may have started more commands while the worker was being released.
    if (!summary) await this.#endCommands();
    this.#run.forgetCommands();
    await this.#verifier.close();
    // A request may have replaced a single-use token. Pi no longer waits for that once it has replaced the session.
    // A failed write is the error of the request that made it.
    await within(stopGraceMs, runtimeOf(this.#run.services.models).settleCredentialWrites().catch(ignore));
  }

  #place({ lease, job }: Assignment): void {
    // Read in the tick that sets the placement, so that each message is either in the job or forwarded afterwards.
    const steering = this.#run.steering.forJob;
    this.#placement = new Placement(
      lease,
      { ...job, steering },
      {
        hostFor: (placement) => this.#host(placement),
        onStalled: () => this.#moveIfWaiting(),
        onLost: (cause, attribution) => {
          this.attribution ??= attribution;
          this.ending.offer(endings.crashed(cause, this.#run.activity.runningCall?.name));
        },
      },
    );
  }

  /** A session that is only waiting for the model has nothing half done, so another worker can go on from its transcript. */
  #moveIfWaiting(): void {
    const left = this.#placement;
    const isWaitingForModel = this.#pendingTurn.exists && !this.ending.isDecided;
    if (!left || !isWaitingForModel || this.#run.moves >= MOST_MOVES) return;
    this.#run.moves++;
    this.#placement = undefined;
    const move = async (): Promise<void> => {
      const released = left.abandon();
      const next = await this.#assign(this.ending.signal);
      if (next && this.ending.isDecided) await next.lease.release(true);
      else if (next) this.#place(next);
      await released;
    };
    this.#moving = move().catch((error) => this.ending.offer(endings.threw(error, "INTERNAL_ERROR")));
  }

  /** Only a session in a shared worker can move, so only there is a turn kept until the session has taken it. */
  async #stream(placement: Placement, request: ModelRequest, signal: AbortSignal): Promise<ModelAnswer> {
    const { worker, isShared } = placement.active;
    this.#run.envChanges = request.turn?.envChanges ?? this.#run.envChanges;
    const send = async (ownSignal: AbortSignal): Promise<ModelAnswer> => {
      const answer = await this.#relay.stream(request, placement, ownSignal);
      await this.#learnRefreshedToken(request, placement);
      return answer;
    };
    if (!request.turn || !isShared) return send(signal);
    const [turn] = await Promise.allSettled([this.#pendingTurn.request(request.turn, signal, send)]);
    // The session that the attempt has left must never act again, so it gets no reply, not even an error.
    if (placement.abandoned.aborted) return new Promise(() => {});
    if (turn.status === "fulfilled") return { ...turn.value, trustedUntil: worker.trustedUntil };
    this.#pendingTurn.take();
    throw turn.reason;
  }

  /** A request may have replaced a login's token, and the tools that it calls could print the new one. */
  async #learnRefreshedToken({ model }: ModelRequest, placement: Placement): Promise<void> {
    const { models } = this.#run.services;
    if (!models.isUsingOAuth(model)) return;
    await learnStoredKeys(this.#installation, models);
    placement.tell((guest) => guest.addSecrets(knownSecrets()));
  }

  async #endCommands(): Promise<void> {
    const warning = await endCommands(commandsOf(this.#run.record));
    if (warning) this.#run.warn(warning);
  }

  #host(placement: Placement): AttemptHost {
    const run = this.#run;
    const delegation = this.#delegation;
    const { calls } = placement;
    return {
      report: async (report) => this.#receive(v.parse(Report, report), placement),
      stream: async (request) =>
        this.#call(calls, v.parse(ModelRequest, request), (call, signal) => this.#stream(placement, call, signal)),
      takeTurn: async () => this.#pendingTurn.take(),
      ask: async (question) =>
        this.#call(calls, v.parse(Question, question), (call, signal) => askUser(run, call, signal)),
      checkToolCall: async (sent) =>
        this.#call(calls, v.parse(ProposedCall, sent), (call, signal) => checkToolCall(run, call, signal)),
      delegate: async (callId, tool, args) =>
        this.#call(calls, { callId }, (_, signal) => delegation.callTool(run, tool, args, signal)),
      callRuntime: async (call) => this.#relay.callRuntime(v.parse(RuntimeCall, call)),
      lockFile: async (callId, file) => this.#lockFile(callId, v.parse(v.string(), file)),
      cancel: async (callId) => {
        calls.get(callId)?.abort();
        this.#files.release(callId);
      },
      settle: async (sent, steersSeen) => this.#settle(this.#relay.explain(maskAll(v.parse(Ending, sent))), steersSeen),
    };
  }

  async #lockFile(callId: number, file: string): Promise<void> {
    await this.#files.acquire(callId, file);
    const { worktree } = this.#run;
    if (!worktree) return;
    const { noteWrite } = await import("../../worktrees/save/written-files.ts");
    await noteWrite(worktree, file);
  }

  /** Decides on the outcome that the worker proposes. A steer or an ending may arrive during each wait here. */
  async #settle(outcome: Ending, steersSeen: number): Promise<Verdict> {
    const run = this.#run;
    const hasUnreadSteering = (): boolean => run.steering.hasMoreThan(steersSeen);
    const isStillFinal = (): boolean => !hasUnreadSteering() && !this.ending.isDecided;
    let ending = outcome;
    if (outcome.state === "completed") {
      // The model was promised its background runs' outcomes, so the run cannot complete before it has received them.
      while (isStillFinal() && run.childRuns.size > 0) await this.#childRunOrSteer();
      if (isStillFinal() && this.#verifier.hasChecks) {
        const checked = await this.#verifier.check(outcome.value);
        if (checked.type === "repair" && !this.ending.isDecided) return checked;
        if (checked.type === "failed") ending = checked.ending;
      }
    }
    if (this.ending.isDecided) return { type: "over" };
    // Unread steering may change the answer, or answer the subagent's question.
    const isQuestion = ending.state === "failed" && ending.error.code === "NEEDS_INPUT";
    if (hasUnreadSteering() && (ending.state === "completed" || isQuestion)) return { type: "unreadSteering" };

    this.#hasSettled = true;
    // The run ends in this same tick, so that no steer can be accepted after its last turn.
    if (ending.state === "completed") run.complete(ending);
    this.ending.offer(ending);
    return { type: "over" };
  }

  /** Resolves when a child run has been dealt with, a steering message arrives, or the attempt ends. */
  #childRunOrSteer(): Promise<unknown> {
    // `once` rejects when the signal aborts.
    const steered = once(this.#run, "steer", { signal: this.ending.signal }).catch(ignore);
    return Promise.race([...this.#run.childRuns, steered]);
  }

  /** Runs the verify command and ends the processes it leaves. The agent's own are kept, as it may continue. */
  async #runVerifyCommand(call: VerifyCall): Promise<CommandResult> {
    await this.#trackingOrphans;
    const earlier = new Set(this.#run.record.commands);
    const result = v.parse(CommandResult, await this.#placement?.guest.verify(call));
    await this.#trackingOrphans;
    const runCommands = commandsOf(this.#run.record);
    const commands = runCommands.commands.filter((known) => !earlier.has(known));
    if (commands.length > 0) await endCommands({ ...runCommands, runId: NO_RUN, commands });
    return result;
  }

  /** Serves a worker's call with a signal that aborts when the worker cancels the call or the attempt ends. */
  async #call<Call extends { callId: number }, T>(
    calls: Placement["calls"],
    call: Call,
    serve: (call: Call, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    this.ending.signal.throwIfAborted();
    const controller = new AbortController();
    const unsubscribe = onAbort(this.ending.signal, () => controller.abort());
    calls.set(call.callId, controller);
    try {
      return await serve(call, controller.signal);
    } finally {
      unsubscribe();
      calls.delete(call.callId);
    }
  }

  #receive(report: Report, { active }: Placement): void {
    this.#run.applyReport(report);
    if (report.type === "toolCall") {
      if (report.isRisky) active.extensionCalls.add(report.call.id);
      else active.extensionCalls.delete(report.call.id);
    }
    if (report.type === "usage") this.#relay.countToolUsage(report.usage);
    if (report.type === "exited" && report.leftGroup) this.#trackOrphans(report.pid);
  }

  /** Records the processes that a command has left in its group, so that they end with the attempt. */
  #trackOrphans(leader: number): void {
    const tracked = groupMembers(leader).then((members) => {
      for (const process of members) this.#run.applyReport({ type: "spawned", process });
    });
    // If processes cannot be listed, `endCommands` looks again by the run's marker, and warns if it cannot either.
    this.#trackingOrphans = Promise.all([this.#trackingOrphans, tracked.catch(ignore)]);
  }
}
