import { readFile } from "node:fs/promises";
import type { AgentToolResult, SessionEntry } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { noticeOf } from "../domain/notices.ts";
import type { Parent } from "../domain/parent.ts";
import type { RunStatus, RunSummary } from "../domain/record.ts";
import { type Launch, parseArguments, type RunRequest, type SteerRequest } from "../domain/request.ts";
import { TOOL_ARGUMENTS, toolResultOf, VERBS } from "../domain/tools.ts";
import type { RunAnswer, RunDetail, RunFilter } from "../domain/views.ts";
import { answerOf } from "../domain/views.ts";
import type { Installation } from "../pi-adapter/installation.ts";
import { unlessAborted } from "../shared/async.ts";
import { ignore, SubagentError } from "../shared/errors.ts";
import type { Run } from "./run.ts";

/** What delegation needs of the manager. */
interface Control {
  installation: Installation;
  start(launch: Launch, parent: Parent): Promise<RunStatus>;
  completeId(prefix: string): Promise<string>;
  inspect(id: string): Promise<RunDetail>;
  list(filter: RunFilter): Promise<RunSummary[]>;
  steer(id: string, message: string): Promise<void>;
  stop(id: string): Promise<RunDetail>;
  wait(id: string): Promise<RunDetail>;
}

/** Lets a run launch runs. They count against the same limit, spend its budget, keep to its restrictions and end with it. */
export class Delegation {
  readonly #manager: Control;

  constructor(manager: Control) {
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

  /** For `subagents run` and `subagents continue` in the run's shell. In the foreground, the command does the waiting. */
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
    // A call that is cut off with its worker leaves the run going, and its outcome arrives as a message.
    if (!detail) this.#reportTo(run, id);
    return detail ? answerOf(detail) : { id, state: "running" };
  }

  #reportTo(run: Run, id: string): void {
    const told = this.#manager.wait(id).then((detail) => {
      const isNews = detail.state !== "stopped" && !run.ending.isDecided;
      if (isNews) run.tell(noticeOf(detail, run.plan.settings.followUpChars).text);
    }, ignore);
    run.trackChildRun(told);
  }

  async #ownRun(run: Run, start: string): Promise<string> {
    const { id, parent } = await this.#manager.inspect(await this.#manager.completeId(start));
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
      model: run.choice.model,
      thinking: run.choice.thinking,
      tools: session.parentTools,
      flags: session.parentFlags,
      run: { id: run.id, depth, maxDepth: settings.maxDepth, limits: session.selectors, checkout: run.checkout },
    };
  }
}
