import { resolve } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { hasShutDown, ignore, SubagentError } from "../../protocol/errors.ts";
import { onAbort } from "../../protocol/waiting.ts";
import type { BatchResult } from "../batch/task.ts";
import type { Parent } from "../launch/parent.ts";
import type { Manager } from "../runs/manager.ts";
import type { RunSummary } from "../runs/record.ts";
import {
  ContinueRequest,
  IdRequest,
  InspectRequest,
  parseArguments,
  RunRequest,
  SteerRequest,
} from "../runs/request.ts";
import type { Run } from "../runs/run.ts";
import { CANCELLED } from "../runs/states.ts";
import type { RunAnswer, RunDetail } from "../runs/views.ts";
import type {
  BatchOptions,
  BatchTasks,
  SubagentContext,
  SubagentDependencies,
  SubagentRunRequest,
  Subagents,
} from "./api.ts";
import { needsFollowUp } from "./follow-ups.ts";
import type { Standalone } from "./standalone.ts";

type Engine = typeof import("./engine.ts");

/** The host API over a `Manager`, which it loads on first use: a Pi that never delegates pays for none of it. */
export class Service implements Subagents {
  readonly dependencies: SubagentDependencies;
  /** The extension API of the session that this manager serves, if any. */
  pi: ExtensionAPI | undefined;
  readonly #onLoad: ((manager: Manager) => void)[] = [];
  readonly #notifications = new Set<Promise<unknown>>();
  #loading: Promise<{ engine: Engine; manager: Manager }> | undefined;
  #loaded: Manager | undefined;
  #disposal: Promise<void> | undefined;
  #standalone: Promise<Standalone> | undefined;

  constructor(dependencies: SubagentDependencies) {
    this.dependencies = dependencies;
  }

  async run(request: SubagentRunRequest, context: SubagentContext = {}): Promise<RunAnswer> {
    const checked = parseArguments(RunRequest, request);
    return this.#start(context, (manager, parent) => manager.launch(checked, parent));
  }

  inspect(request: IdRequest): Promise<RunDetail>;
  inspect(request: { id?: undefined }): Promise<RunSummary[]>;
  inspect(request: InspectRequest): Promise<RunDetail | RunSummary[]>;
  async inspect(request: InspectRequest): Promise<RunDetail | RunSummary[]> {
    const { id } = parseArguments(InspectRequest, request);
    const manager = await this.manager();
    return id === undefined ? manager.list() : manager.inspect(id);
  }

  async steer(request: SteerRequest): Promise<{ id: string; accepted: true }> {
    const { id, message } = parseArguments(SteerRequest, request);
    await (await this.manager()).steer(id, message);
    return { id, accepted: true };
  }

  async stop(request: IdRequest): Promise<RunDetail> {
    const { id } = parseArguments(IdRequest, request);
    return (await this.manager()).stop(id);
  }

  async retry(request: IdRequest, context: SubagentContext = {}): Promise<RunAnswer> {
    const { id } = parseArguments(IdRequest, request);
    return this.#start(context, (manager, parent) => manager.retry(id, parent));
  }

  async continue(request: ContinueRequest, context: SubagentContext = {}): Promise<RunAnswer> {
    const { id, message, mode } = parseArguments(ContinueRequest, request);
    return this.#start(context, (manager, parent) => manager.continue(id, message, parent, mode));
  }

  async *batch(
    tasks: BatchTasks,
    options: BatchOptions = {},
    context: SubagentContext = {},
  ): AsyncGenerator<BatchResult> {
    const { batchOf } = await import("../batch/library.ts");
    yield* batchOf(
      tasks,
      { ...options, signal: AbortSignal.any([context.signal, options.signal].filter((signal) => !!signal)) },
      await this.manager(),
      await this.parent(context.extensionContext),
    );
  }

  async apply(request: IdRequest): Promise<RunDetail> {
    return (await this.manager()).resolveChanges(parseArguments(IdRequest, request).id, "apply");
  }

  async discard(request: IdRequest): Promise<RunDetail> {
    return (await this.manager()).resolveChanges(parseArguments(IdRequest, request).id, "discard");
  }

  dispose(): Promise<void> {
    this.#disposal ??= (async () => {
      await (await this.#loading?.catch(ignore))?.manager.dispose();
      await Promise.all(this.#notifications);
      await (await this.#standalone?.catch(ignore))?.close();
    })();
    return this.#disposal;
  }

  async manager(): Promise<Manager> {
    return (await this.#load()).manager;
  }

  /** Calls the listener when the manager has loaded, without making it load. */
  whenLoaded(listener: (manager: Manager) => void): void {
    if (this.#loaded) listener(this.#loaded);
    else this.#onLoad.push(listener);
  }

  async parent(context: ExtensionContext | undefined): Promise<Parent> {
    const { engine, manager } = await this.#load();
    const activeTools = this.dependencies.getActiveTools?.();
    if (context) return engine.parentOf(context, manager.pi.sdk, this.pi, activeTools);
    this.#standalone ??= engine.openStandalone(
      manager.pi,
      resolve(this.dependencies.cwd ?? "."),
      this.dependencies.trusted,
    );
    const standalone = await this.#standalone.catch((error) => {
      this.#standalone = undefined;
      throw error;
    });
    return standalone.parent(activeTools);
  }

  async #start(
    { signal, onUpdate, extensionContext }: SubagentContext,
    launch: (manager: Manager, parent: Parent) => Promise<Run>,
  ): Promise<RunAnswer> {
    if (signal?.aborted) throw new SubagentError("CANCELLED", "The call was cancelled before the run started.");
    const { engine, manager } = await this.#load();
    const run = await launch(manager, await this.parent(extensionContext));
    if (run.record.mode === "background") return { id: run.id, state: "running" };

    const update = (): void => void this.#callBack(() => onUpdate?.(engine.statusOf(run.record)));
    if (onUpdate) run.on("progress", update).announce();
    const forget = onAbort(signal, () => run.ending.offer(CANCELLED));
    return engine.answerOf(await run.finished.finally(forget));
  }

  async #load(): Promise<{ engine: Engine; manager: Manager }> {
    if (this.#disposal) throw hasShutDown();
    this.#loading ??= import("./engine.ts").then(async (engine) => {
      const manager = await engine.createManager(this.dependencies);
      this.#report(engine, manager);
      this.#loaded = manager;
      for (const listener of this.#onLoad) listener(manager);
      return { engine, manager };
    });
    // The user may mend what went wrong, so a failure is not kept.
    return this.#loading.catch((error) => {
      this.#loading = undefined;
      throw error;
    });
  }

  #report({ statusOf }: Engine, manager: Manager): void {
    const { onStatus, notify } = this.dependencies;
    manager.on("launched", (run) => {
      if (onStatus)
        run.on("progress", () => this.#callBack(() => onStatus(statusOf(run.record), run.plan.request))).announce();
    });
    manager.on("settled", (run, { value, ...status }) => {
      void this.#callBack(() => onStatus?.(status, run.plan.request));
      if (!notify || !needsFollowUp(status)) return;
      const sent = this.#callBack(() => notify(status)).finally(() => this.#notifications.delete(sent));
      this.#notifications.add(sent);
    });
  }

  /** A host's callback that throws must not disturb the run. */
  async #callBack(callback: () => unknown): Promise<void> {
    try {
      await callback();
    } catch {}
  }
}
