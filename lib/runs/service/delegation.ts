import { readFile } from "node:fs/promises";
import type { AgentToolResult, SessionEntry } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { interruptionNoticeOf, noticeOf } from "../../domain/notices.ts";
import type { Parent } from "../../domain/parent.ts";
import type { RunStatus, RunSummary } from "../../domain/record.ts";
import { type Launch, parseArguments, type RunRequest, type SteerRequest } from "../../domain/request.ts";
import { wasCutShort } from "../../domain/states.ts";
import { TOOL_ARGUMENTS, toolResultOf, VERBS } from "../../domain/tools.ts";
import { answerOf, type RunAnswer, type RunDetail } from "../../domain/views.ts";
import { unlessAborted } from "../../shared/async.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import type { SandboxService } from "../../system/rpc/methods.ts";
import type { Run } from "../run.ts";
import { conversationIds } from "./earlier-work.ts";
import type { Manager } from "./manager.ts";

/** Lets a run launch child runs. They share its concurrency limit, budget and restrictions, and stop when it ends. */
export class Delegation {
  readonly #manager: Manager;

  constructor(manager: Manager) {
    this.#manager = manager;
  }

  async callTool(run: Run, tool: string, args: unknown, signal: AbortSignal): Promise<AgentToolResult<unknown>> {
    const verb = v.parse(v.picklist(VERBS), tool.replace("subagents_", ""));
    const request: Partial<RunRequest & SteerRequest> = parseArguments(TOOL_ARGUMENTS[verb], args);
    const id = request.id && (await this.#ownRun(run, request.id));
    const manager = this.#manager;
    const answers = {
      run: () => this.#startFromTool(run, { kind: "run", request: request as RunRequest }, signal),
      retry: () => this.#startFromTool(run, { kind: "retry", request: { id: id as string } }, signal),
      inspect: async () => (id ? manager.inspect(id) : this.#ownRuns(run)),
      steer: () => manager.steer(id as string, request.message as string).then(() => ({ id, accepted: true })),
      stop: () => manager.stop(id as string),
    };
    return toolResultOf(await answers[verb](), manager.installation);
  }

  /** Serves `subagents run` and `subagents continue` in the run's shell. The command awaits a foreground run. */
  async startFromShell(run: Run, launch: Launch): Promise<RunStatus> {
    checkMayDelegate(run);
    if (launch.kind !== "run") await this.#ownRun(run, launch.request.id);
    const launched = await this.#manager.start(launch, this.#asParent(run));
    if (launched.mode === "background") this.#reportTo(run, launched.id);
    else run.trackChildRun(this.#outcomeOf(run, launched.id).catch(ignore));
    return launched;
  }

  /** What the `subagents` command can do from inside the run's sandbox. */
  methodsForShell(run: Run): SandboxService {
    const manager = this.#manager;
    return {
      start: ({ launch }) => this.startFromShell(run, launch),
      completeId: ({ id }) => this.#ownRun(run, id),
      describe: async ({ id }) => manager.describe(await this.#ownRun(run, id)),
      wait: async ({ id }) => manager.wait(await this.#ownRun(run, id)),
      stop: async ({ id }) => manager.stop(await this.#ownRun(run, id)),
      list: () => this.#ownRuns(run),
    };
  }

  /**
   * For a run that goes on from earlier work: keeps the promises that its model was given there. A background run that
   * was cut short is continued. A foreground one is only reported, since its call has ended and the model must decide.
   */
  async resumeChildRuns(run: Run): Promise<void> {
    for (const id of run.record.dueRuns ?? []) {
      const child = await this.#manager.find(id).catch(ignore);
      if (run.ending.isDecided) return;
      const launch: Launch = { kind: "continue", request: { id } };
      const isUnfinished = !child || wasCutShort(child.record);
      const continuation =
        isUnfinished && child?.record.mode === "background"
          ? await this.#manager.start(launch, this.#asParent(run)).catch(ignore)
          : undefined;
      if (continuation) this.#reportTo(run, continuation.id);
      else if (isUnfinished) run.addSteer(interruptionNoticeOf(id));
      else run.addSteer(noticeOf(await this.#manager.inspect(id), run.plan.settings.followUpChars).text);
      run.setDue(id, false);
    }
  }

  async #startFromTool(run: Run, launch: Launch, signal: AbortSignal): Promise<RunAnswer> {
    checkMayDelegate(run);
    const { id, mode } = await this.#manager.start(launch, this.#asParent(run));
    const detail = mode === "foreground" ? await unlessAborted(signal, this.#manager.wait(id)) : undefined;
    // If the tool call was aborted, as when its worker dies, the child run goes on and its outcome arrives as a
    // message.
    if (!detail) this.#reportTo(run, id);
    else if (!run.ending.isDecided) run.setDue(id, false);
    return detail ? answerOf(detail) : { id, state: "running" };
  }

  #reportTo(run: Run, id: string): void {
    const report = (detail: RunDetail): void => {
      if (detail.state !== "stopped") run.addSteer(noticeOf(detail, run.plan.settings.followUpChars).text);
    };
    run.trackChildRun(this.#outcomeOf(run, id, report).catch(ignore));
  }

  /** If the run ends before its child does, the child's outcome stays due. */
  async #outcomeOf(run: Run, id: string, report: (detail: RunDetail) => void = ignore): Promise<void> {
    const detail = await this.#manager.wait(id);
    if (run.ending.isDecided) return;
    report(detail);
    run.setDue(id, false);
  }

  async #ownRun(run: Run, prefix: string): Promise<string> {
    const { id, parent = "" } = await this.#manager.inspect(await this.#manager.completeId(prefix));
    if ((await this.#idsOf(run)).includes(parent)) return id;
    throw new SubagentError("AGENT_FAILED", `Run ${id} is not one of yours. Inspect without an ID to list those.`);
  }

  async #ownRuns(run: Run): Promise<RunSummary[]> {
    const [ids, all] = await Promise.all([this.#idsOf(run), this.#manager.list({ sessionId: run.record.sessionId })]);
    return all.filter(({ parent = "" }) => ids.includes(parent));
  }

  #idsOf({ record }: Run): Promise<string[]> {
    return conversationIds(record, (id) => this.#manager.find(id));
  }

  #asParent(run: Run): Parent {
    const { plan, services, record, depth } = run;
    const { session, settings } = plan;
    return {
      ...services,
      limiter: services.limiter && { ...services.limiter, end: ignore, isolate: async () => {} },
      conversation: async () => {
        const entries = this.#manager.installation.sdk.parseSessionEntries(
          await readFile(record.transcriptPath as string, "utf8"),
        );
        return entries.slice(1) as SessionEntry[];
      },
      sessionId: record.sessionId,
      cwd: session.projectDir,
      trusted: session.trusted,
      approved: plan.approved,
      model: run.modelChoice.model,
      thinking: run.modelChoice.thinking,
      tools: session.parentTools,
      flags: session.parentFlags,
      run: { id: run.id, checkout: run.checkout, sandbox: run.sandbox?.forSnapshot() },
      inherited: {
        from: run.id,
        depth,
        maxDepth: settings.maxDepth,
        limits: session.selectors,
        sandbox: record.sandbox,
      },
    };
  }
}

function checkMayDelegate({ depth, record, plan: { settings } }: Run): void {
  if (depth < settings.maxDepth && record.progress.state.tools.includes("subagents_run")) return;
  const reason = `This subagent may not delegate (maxDepth is ${settings.maxDepth}). Do the work yourself.`;
  throw new SubagentError("AGENT_FAILED", reason);
}
