import { once } from "node:events";
import * as v from "valibot";
import type { AttemptHost } from "../../../protocol/endpoints.ts";
import {
  CommandResult,
  ModelRequest,
  ProposedCall,
  Question,
  Report,
  RuntimeCall,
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

/** The main thread's side of one attempt, from a leased worker to its release. */
export class Attempt {
  readonly ending: FirstEnding = new FirstEnding();
  readonly #relay: ModelRelay;
  /** Set if the worker dies. */
  attribution: Attribution | undefined;
  readonly #run: Run;
  readonly #delegation: RunDependencies["delegation"];
  readonly #installation: RunDependencies["installation"];
  readonly #files: FileLocks;
  readonly #verifier: Verifier;
  readonly #pendingTurn = new PendingTurn();
  readonly #assign: (signal: AbortSignal) => Promise<Assignment | undefined>;
  /** Absent while the attempt is between two workers. */
  #placement: Placement | undefined;
  #moving: Promise<unknown> = Promise.resolve();
  #trackingOrphans: Promise<unknown> = Promise.resolve();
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
    const { timeoutMs } = run.plan.request;
    const timeout = new AttemptTimeout(timeoutMs, () => this.ending.offer(endings.timedOut(timeoutMs as number)));
    this.#relay = new ModelRelay(run, this.ending, timeout, ai);
    this.#verifier = new Verifier(
      run,
      { store, sdk },
      timeout,
      (...check) => this.#runVerifyCommand(...check),
      this.ending.signal,
    );

    const steer = (message: string): void => void this.#placement?.guest.steer(message).catch(ignore);
    run.on("steer", steer);
    const unwatchRun = onAbort(run.ending.signal, async () => this.ending.offer(await run.ending.decided));
    onAbort(this.ending.signal, () => {
      unwatchRun();
      timeout.pause();
      run.off("steer", steer);
      if (!this.#hasSettled) this.#placement?.guest.abort().catch(ignore);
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
    if ((summary?.ranCommands ?? true) || this.#run.moves > 0) await this.#endCommands();
    await this.#placement?.release(summary?.reusable ?? false);
    this.#files.releaseAll();
    // A tool that ignored the abort may have started more commands while the worker was being released.
    if (!summary) await this.#endCommands();
    this.#run.forgetCommands();
    await this.#verifier.close();
    // A request may have replaced a single-use token. Pi no longer waits for that once it has replaced the session.
    await within(stopGraceMs, runtimeOf(this.#run.services.models).settleCredentialWrites().catch(ignore));
  }

  #place(assignment: Assignment): void {
    this.#placement = new Placement(assignment, {
      hostFor: (placement) => this.#host(placement),
      onStalled: () => this.#moveIfWaiting(),
      onLost: (cause, attribution) => {
        this.attribution ??= attribution;
        this.ending.offer(endings.crashed(cause, this.#run.runningTool));
      },
    });
  }

  /** A session that is only waiting for the model has nothing half done, so another worker can go on from its transcript. */
  #moveIfWaiting(): void {
    const left = this.#placement;
    if (!left || !this.#pendingTurn.exists || this.ending.isDecided || this.#run.moves >= MOST_MOVES) return;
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
  async #stream(placement: Placement, request: ModelRequest, signal: AbortSignal): ReturnType<AttemptHost["stream"]> {
    const { worker, isShared } = placement.active;
    this.#run.envChanges = request.turn?.envChanges ?? this.#run.envChanges;
    const send = async (ownSignal: AbortSignal): ReturnType<AttemptHost["stream"]> => {
      const answer = await this.#relay.stream(request, placement, ownSignal);
      await this.#learnRefreshedToken(request, placement);
      return answer;
    };
    if (!request.turn || !isShared) return send(signal);
    const answer = this.#pendingTurn.request(request.turn, signal, send);
    await answer.catch(ignore);
    if (placement.abandoned.aborted) return new Promise(ignore);
    const { message, isPermanentFault } = await answer.catch((error) => {
      this.#pendingTurn.take();
      throw error;
    });
    return { message, isPermanentFault, trustedUntil: worker.trustedUntil };
  }

  /** A request may have replaced a login's token, and the tools that it calls could print the new one. */
  async #learnRefreshedToken({ model }: ModelRequest, { guest }: Placement): Promise<void> {
    const { models } = this.#run.services;
    if (!models.isUsingOAuth(model)) return;
    await learnStoredKeys(this.#installation, models);
    guest.addSecrets(knownSecrets()).catch(ignore);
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
      lockFile: async (callId, sent) => {
        const file = v.parse(v.string(), sent);
        await this.#files.acquire(callId, file);
        if (run.checkout) await (await import("../../worktrees/save/written-files.ts")).noteWrite(run.checkout, file);
      },
      cancel: async (callId) => {
        calls.get(callId)?.abort();
        this.#files.release(callId);
      },
      settle: async (sent, steersSeen) => this.#settle(this.#relay.explain(maskAll(v.parse(Ending, sent))), steersSeen),
    };
  }

  async #settle(outcome: Ending, steersSeen: number): Promise<boolean | string> {
    const run = this.#run;
    const isDone = (): boolean =>
      outcome.state === "completed" && steersSeen >= run.steers.length && !this.ending.isDecided;
    // The model was promised its background runs' outcomes, so the run cannot complete before it has received them.
    while (isDone() && run.childRuns.size > 0)
      await Promise.race([...run.childRuns, once(run, "steer", { signal: this.ending.signal }).catch(ignore)]);
    const verifyFailure =
      this.#verifier.hasChecks && outcome.state === "completed" && isDone()
        ? await this.#verifier.check(outcome.value).catch((error) => endings.threw(error, "INTERNAL_ERROR"))
        : undefined;
    if (this.ending.isDecided) return true;
    if (typeof verifyFailure === "string") return verifyFailure;
    const ending = verifyFailure ?? outcome;
    if (ending.state === "completed" && !isDone()) return false;
    // Unread steering may hold the answer to the subagent's question.
    if (ending.state === "failed" && ending.error.code === "NEEDS_INPUT" && steersSeen < run.steers.length)
      return false;
    this.#hasSettled = true;
    // The run ends in this same tick, so that no steer can be accepted after its last turn.
    if (ending.state === "completed") run.complete(ending);
    this.ending.offer(ending);
    return true;
  }

  /** Runs the verify command and ends the processes it leaves. The agent's own are kept, as it may continue. */
  async #runVerifyCommand(
    command: string,
    timeoutMs: number,
    variables: Record<string, string>,
  ): Promise<CommandResult> {
    await this.#trackingOrphans;
    const earlier = new Set(this.#run.record.commands);
    const result = v.parse(CommandResult, await this.#placement?.guest.verify(command, timeoutMs, variables));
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
    if (report.type === "toolCall") active.extensionCalls[report.isRisky ? "add" : "delete"](report.call.id);
    if (report.type === "usage") this.#relay.countToolUsage(report.usage);
    if (report.type !== "exited" || !report.leftGroup) return;
    const tracked = groupMembers(report.pid).then((members) => {
      for (const process of members) this.#run.applyReport({ type: "spawned", process });
    });
    this.#trackingOrphans = Promise.all([this.#trackingOrphans, tracked.catch(ignore)]);
  }
}
