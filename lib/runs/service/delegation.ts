import { readFile } from "node:fs/promises";
import type { AgentToolResult, SessionEntry } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { interruptionNoticeOf, noticeOf } from "../../domain/notices.ts";
import type { Parent } from "../../domain/parent.ts";
import type { RunStatus, RunSummary } from "../../domain/record.ts";
import { type Launch, parseArguments } from "../../domain/request.ts";
import { wasCutShort } from "../../domain/states.ts";
import { TOOL_ARGUMENTS, toolResultOf, VERBS } from "../../domain/tools.ts";
import { answerOf, type RunAnswer, type RunDetail } from "../../domain/views.ts";
import type { Installation } from "../../pi/installation.ts";
import { unlessAborted } from "../../shared/async.ts";
import { ignore, SubagentError } from "../../shared/errors.ts";
import type { SandboxService } from "../../system/rpc/methods.ts";
import type { Run } from "../run.ts";
import { conversationIds } from "./earlier-work.ts";
import type { RunAccess } from "./run-access.ts";

/** The manager, as far as delegation needs it. */
interface Launcher extends RunAccess {
  installation: Installation;
  start(launch: Launch, parent: Parent): Promise<RunStatus>;
}

/** Lets a run launch child runs. They share its concurrency limit, budget and restrictions, and stop when it ends. */
export class Delegation {
  readonly #manager: Launcher;

  constructor(manager: Launcher) {
    this.#manager = manager;
  }

  async callTool(run: Run, tool: string, args: unknown, signal: AbortSignal): Promise<AgentToolResult<unknown>> {
    const verb = v.parse(v.picklist(VERBS), tool.replace("subagents_", ""));
    return toolResultOf(await this.#answer(run, verb, args, signal), this.#manager.installation);
  }

  /** Serves `subagents run` and `subagents continue` in the run's shell. The command awaits a foreground run. */
  async startFromShell(run: Run, launch: Launch): Promise<RunStatus> {
    checkMayDelegate(run);
    if (launch.kind !== "run") await this.#ownRun(run, launch.request.id);
    const launched = await this.#manager.start(launch, this.#asParent(run));
    if (launched.mode === "background") this.#reportTo(run, launched.id);
    else this.#track(run, launched.id);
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
      // A child that was pruned, or never stored, is reported as interrupted.
      const child = await this.#manager.find(id).catch(ignore);
      if (run.ending.isDecided) return;
      if (child && !wasCutShort(child.record))
        run.addSteer(noticeOf(await this.#manager.inspect(id), run.plan.settings.followUpChars).text);
      else if (child?.record.mode === "background") await this.#continueChild(run, id);
      else run.addSteer(interruptionNoticeOf(id));
      run.setDue(id, false);
    }
  }

  /** If the child cannot be continued, as at the concurrency limit, the model is told that it was interrupted. */
  async #continueChild(run: Run, id: string): Promise<void> {
    const launch: Launch = { kind: "continue", request: { id } };
    const continuation = await this.#manager.start(launch, this.#asParent(run)).catch(ignore);
    if (continuation) this.#reportTo(run, continuation.id);
    else run.addSteer(interruptionNoticeOf(id));
  }

  async #answer(
    run: Run,
    verb: (typeof VERBS)[number],
    args: unknown,
    signal: AbortSignal,
  ): Promise<Parameters<typeof toolResultOf>[0]> {
    const manager = this.#manager;
    switch (verb) {
      case "run":
        return this.#startFromTool(run, { kind: "run", request: parseArguments(TOOL_ARGUMENTS.run, args) }, signal);
      case "retry": {
        const id = await this.#ownRun(run, parseArguments(TOOL_ARGUMENTS.retry, args).id);
        return this.#startFromTool(run, { kind: "retry", request: { id } }, signal);
      }
      case "inspect": {
        const { id } = parseArguments(TOOL_ARGUMENTS.inspect, args);
        return id ? manager.inspect(await this.#ownRun(run, id)) : this.#ownRuns(run);
      }
      case "steer": {
        const request = parseArguments(TOOL_ARGUMENTS.steer, args);
        const id = await this.#ownRun(run, request.id);
        await manager.steer(id, request.message);
        return { id, accepted: true };
      }
      case "stop":
        return manager.stop(await this.#ownRun(run, parseArguments(TOOL_ARGUMENTS.stop, args).id));
    }
  }

  async #startFromTool(run: Run, launch: Launch, signal: AbortSignal): Promise<RunAnswer> {
    checkMayDelegate(run);
    const { id, mode } = await this.#manager.start(launch, this.#asParent(run));
    const detail = mode === "foreground" ? await unlessAborted(signal, this.#manager.wait(id)) : undefined;
    if (!detail) {
      // This includes a call that was aborted, as when its worker dies. The child goes on, and its outcome is a message.
      this.#reportTo(run, id);
      return { id, state: "running" };
    }
    if (!run.ending.isDecided) run.setDue(id, false);
    return answerOf(detail);
  }

  #reportTo(run: Run, id: string): void {
    this.#track(run, id, (detail) => {
      if (detail.state !== "stopped") run.addSteer(noticeOf(detail, run.plan.settings.followUpChars).text);
    });
  }

  /** Has the run wait for its child. The child's outcome stays due if the run ends first, or if it cannot be read. */
  #track(run: Run, id: string, report?: (detail: RunDetail) => void): void {
    const reported = this.#manager.wait(id).then((detail) => {
      if (run.ending.isDecided) return;
      report?.(detail);
      run.setDue(id, false);
    });
    run.trackChildRun(reported.catch(ignore));
  }

  /** Expands the prefix to an ID. Rejects unless it is that of one of the run's child runs. */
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
      run: { id: run.id, worktree: run.worktree, sandbox: run.sandbox?.forSnapshot() },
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
