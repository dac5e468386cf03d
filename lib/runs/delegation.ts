import { readFile } from "node:fs/promises";
import type { AgentToolResult, SessionEntry } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { noticeOf } from "../domain/notices.ts";
import type { Parent } from "../domain/parent.ts";
import type { RunStatus } from "../domain/record.ts";
import { type Launch, parseArguments, type RunRequest, type SteerRequest } from "../domain/request.ts";
import { TOOL_ARGUMENTS, toolResultOf, VERBS } from "../domain/tools.ts";
import { answerOf, type RunAnswer } from "../domain/views.ts";
import { unlessAborted } from "../shared/async.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import type { Manager } from "./manager.ts";
import type { Run } from "./run.ts";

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
      inspect: async () =>
        id
          ? manager.inspect(id)
          : (await manager.list({ sessionId: run.record.sessionId })).filter(({ parent }) => parent === run.id),
      steer: () => manager.steer(id as string, request.message as string).then(() => ({ id, accepted: true })),
      stop: () => manager.stop(id as string),
    };
    return toolResultOf(await answers[verb](), manager.installation);
  }

  /** Serves `subagents run` and `subagents continue` in the run's shell. The command awaits a foreground run. */
  async startFromShell(run: Run, launch: Launch): Promise<RunStatus> {
    const parent = this.#asParent(run);
    if (launch.kind !== "run") await this.#ownRun(run, launch.request.id);
    const launched = await this.#manager.start(launch, parent);
    if (launched.mode === "background") this.#reportTo(run, launched.id);
    return launched;
  }

  async #startFromTool(run: Run, launch: Launch, signal: AbortSignal): Promise<RunAnswer> {
    const { id, mode } = await this.#manager.start(launch, this.#asParent(run));
    const detail = mode === "foreground" ? await unlessAborted(signal, this.#manager.wait(id)) : undefined;
    // If the tool call was aborted, as when its worker dies, the child run goes on and its outcome arrives as a
    // message.
    if (!detail) this.#reportTo(run, id);
    return detail ? answerOf(detail) : { id, state: "running" };
  }

  #reportTo(run: Run, id: string): void {
    const reported = this.#manager.wait(id).then((detail) => {
      const shouldReport = detail.state !== "stopped" && !run.ending.isDecided;
      if (shouldReport) run.addSteer(noticeOf(detail, run.plan.settings.followUpChars).text);
    }, ignore);
    run.trackChildRun(reported);
  }

  async #ownRun(run: Run, prefix: string): Promise<string> {
    const { id, parent } = await this.#manager.inspect(await this.#manager.completeId(prefix));
    if (parent === run.id) return id;
    throw new SubagentError("AGENT_FAILED", `Run ${id} is not one of yours. Inspect without an ID to list those.`);
  }

  #asParent(run: Run): Parent {
    const { plan, services, record, depth } = run;
    const { session, settings } = plan;
    const mayRun = record.progress.state.tools.includes("subagents_run");
    if (depth >= settings.maxDepth || !mayRun)
      throw new SubagentError(
        "AGENT_FAILED",
        `This subagent may not delegate (maxDepth is ${settings.maxDepth}). Do the work yourself.`,
      );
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
      run: { id: run.id, depth, maxDepth: settings.maxDepth, limits: session.selectors, checkout: run.checkout },
    };
  }
}
