import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { fieldsIn } from "../../../batch/input/template.ts";
import type { BatchResult, Entry } from "../../../batch/task.ts";
import type { ApplyOptions, ChangeAction, ChangeOutcome } from "../../../domain/changes/apply.ts";
import { CommandOptions } from "../../../domain/options.ts";
import type { Parent } from "../../../domain/parent.ts";
import type { RunSummary } from "../../../domain/record.ts";
import {
  ContinueRequest,
  IdRequest,
  InspectRequest,
  type Launch,
  LibraryRunRequest,
  parseArguments,
  RunRequest,
  SteerRequest,
  WaitRequest,
} from "../../../domain/request.ts";
import type { RunAnswer, RunDetail } from "../../../domain/views.ts";
import { storageDirectory } from "../../../pi/agent-directory.ts";
import type { HeadlessSession } from "../../../pi/headless-session.ts";
import { hostModules } from "../../../pi/host-modules.ts";
import type { Manager } from "../../../runs/service/manager.ts";
import { hasShutDown, ignore, SubagentError } from "../../../shared/errors.ts";
import type { Sdk } from "../../../shared/pi/sdk.ts";
import type { RpcServer } from "../../../system/rpc/server.ts";
import { waitInForeground } from "../foreground-wait.ts";
import type {
  BatchOptions,
  BatchTasks,
  ChangeContext,
  ChangesRequest,
  RunOptions,
  SubagentContext,
  SubagentDependencies,
  SubagentRunRequest,
  Subagents,
} from "./api-types.ts";
import { HostCallbacks } from "./host-callbacks.ts";

/** The host API. It loads the `Manager` on first use, so a Pi that never delegates does not pay for loading it. */
export class SubagentsApi implements Subagents {
  readonly dependencies: SubagentDependencies;
  /** The extension API of the session that this manager serves, if any. */
  extensionApi: ExtensionAPI | undefined;
  /** The manager, if it has loaded. */
  loaded: Manager | undefined;
  readonly #onLoad: ((manager: Manager) => void)[] = [];
  readonly #callbacks = new HostCallbacks();
  #loading: Promise<Manager> | undefined;
  #server: Promise<RpcServer> | undefined;
  #disposal: Promise<void> | undefined;
  #headless: Promise<HeadlessSession> | undefined;

  constructor(dependencies: SubagentDependencies) {
    this.dependencies = dependencies;
  }

  async run(request: SubagentRunRequest & RunOptions, context: SubagentContext = {}): Promise<RunAnswer> {
    const { cwd, ...given } = parseArguments(LibraryRunRequest, request);
    const [verification, own] = [CommandOptions, RunRequest].map(({ entries }) =>
      Object.fromEntries(Object.entries(given).filter(([key]) => key in entries)),
    );
    return this.#start(context, { kind: "run", request: own as RunRequest, verification }, cwd);
  }

  inspect(request: IdRequest): Promise<RunDetail>;
  inspect(request: { id?: undefined }): Promise<RunSummary[]>;
  inspect(request: InspectRequest): Promise<RunDetail | RunSummary[]>;
  async inspect(request: InspectRequest): Promise<RunDetail | RunSummary[]> {
    const { id } = parseArguments(InspectRequest, request);
    const manager = await this.manager();
    return id === undefined ? manager.list() : manager.inspect(await manager.completeId(id));
  }

  async steer(request: SteerRequest, context: SubagentContext = {}): Promise<{ id: string; accepted: true }> {
    const { message, id: prefix } = parseArguments(SteerRequest, request);
    const [manager, id] = await this.#completeId({ id: prefix });
    await manager.steer(id, message, { caller: { sessionId: sessionIdOf(context) }, signal: context.signal });
    return { id, accepted: true };
  }

  async stop(request: IdRequest, context: SubagentContext = {}): Promise<RunDetail> {
    const [manager, id] = await this.#completeId(request);
    return manager.stop(id, { caller: { sessionId: sessionIdOf(context) }, signal: context.signal });
  }

  async retry(request: IdRequest, context: SubagentContext = {}): Promise<RunAnswer> {
    const [, id] = await this.#completeId(request);
    return this.#start(context, { kind: "retry", request: { id } });
  }

  async continue(request: ContinueRequest, context: SubagentContext = {}): Promise<RunAnswer> {
    const checked = parseArguments(ContinueRequest, request);
    const [, id] = await this.#completeId({ id: checked.id });
    return this.#start(context, { kind: "continue", request: { ...checked, id } });
  }

  wait(request: IdRequest & { timeoutMs?: number }, context?: SubagentContext): Promise<RunDetail>;
  wait(request: WaitRequest, context?: SubagentContext): Promise<RunDetail[]>;
  async wait(request: WaitRequest | IdRequest, { signal }: SubagentContext = {}): Promise<RunDetail | RunDetail[]> {
    const { id, ...rest } = request as IdRequest;
    const several = parseArguments(WaitRequest, id === undefined ? rest : { ...rest, ids: [id] });
    const { waitFor } = await import("../../../runs/service/waiting.ts");
    const runs = await waitFor(await this.manager(), several, signal);
    if (id === undefined) return runs;
    return runs[0] ?? this.inspect({ id });
  }

  async *batch(
    tasks: BatchTasks,
    options: BatchOptions = {},
    context: SubagentContext = {},
  ): AsyncGenerator<BatchResult> {
    const { signal, ...settings } = options;
    const [{ runBatch }, { backendFor }] = await Promise.all([
      import("../../../batch/run-batch.ts"),
      import("../../../batch/cluster/backend-for.ts"),
    ]);
    const manager = await this.manager();
    const parent = await this.parent(context.extensionContext);
    yield* runBatch(manager, parent, { entries: entriesOf(tasks) }, settings, {
      backendFor,
      signal: AbortSignal.any([context.signal, signal].filter((given) => !!given)),
    });
  }

  apply(request: IdRequest & ApplyOptions, context?: ChangeContext): Promise<RunDetail>;
  apply(request: ChangesRequest & ApplyOptions, context?: ChangeContext): Promise<ChangeOutcome[]>;
  apply(request: IdRequest | ChangesRequest, context?: ChangeContext): Promise<RunDetail | ChangeOutcome[]> {
    return this.#change("apply", request, context);
  }

  discard(request: IdRequest): Promise<RunDetail>;
  discard(request: ChangesRequest): Promise<ChangeOutcome[]>;
  discard(request: IdRequest | ChangesRequest): Promise<RunDetail | ChangeOutcome[]> {
    return this.#change("discard", request);
  }

  undo(request: IdRequest): Promise<RunDetail>;
  undo(request: ChangesRequest): Promise<ChangeOutcome[]>;
  undo(request: IdRequest | ChangesRequest): Promise<RunDetail | ChangeOutcome[]> {
    return this.#change("undo", request);
  }

  async diff(request: IdRequest): Promise<string> {
    const [manager, id] = await this.#completeId(request);
    const { latestWork, newestChangesOf } = await import("../../../runs/service/latest-work.ts");
    const latest = await latestWork(manager, id);
    const changes = newestChangesOf(latest)?.changes;
    return changes ? readFile(changes.patch, "utf8") : "";
  }

  dispose(): Promise<void> {
    this.#disposal ??= this.#close();
    return this.#disposal;
  }

  async manager(): Promise<Manager> {
    if (this.#disposal) throw hasShutDown();
    this.#loading ??= import("../engine.ts").then(async ({ createManager }) => {
      const manager = await createManager(this.dependencies, await this.server());
      this.#callbacks.listen(manager, this.dependencies);
      this.loaded = manager;
      for (const listener of this.#onLoad) listener(manager);
      return manager;
    });
    // A failure is not cached, since the user may fix its cause.
    return this.#loading.catch((error) => {
      this.#loading = undefined;
      throw error;
    });
  }

  /** The socket, which Pi's shell needs before the manager has loaded. */
  server(): Promise<RpcServer> {
    this.#server ??= Promise.all([import("../../../system/rpc/server.ts"), this.directories()]).then(
      ([{ RpcServer }, { storageDir }]) => new RpcServer(storageDir),
    );
    return this.#server;
  }

  /** Does not load the manager. */
  async directories(): Promise<{ agentDir: string; storageDir: string; sdk: Sdk }> {
    const sdk = hostModules()?.sdk ?? (await (await import("../../../pi/installation.ts")).findSdk());
    const agentDir = resolve(this.dependencies.agentDir ?? sdk.getAgentDir());
    return { sdk, agentDir, storageDir: resolve(this.dependencies.storageDir ?? storageDirectory(agentDir)) };
  }

  /** Calls the listener when the manager has loaded, without making it load. */
  whenLoaded(listener: (manager: Manager) => void): void {
    if (this.loaded) listener(this.loaded);
    else this.#onLoad.push(listener);
  }

  async parent(context: ExtensionContext | undefined): Promise<Parent> {
    const manager = await this.manager();
    const engine = await import("../engine.ts");
    const activeTools = this.dependencies.getActiveTools?.();
    if (context) {
      const parent = engine.parentOf(context, manager.installation, this.extensionApi, activeTools);
      // A host that passes `trusted` has approved the project on the user's behalf.
      return this.dependencies.trusted ? { ...parent, approved: parent.trusted } : parent;
    }
    this.#headless ??= engine.openHeadlessSession(
      manager.installation,
      resolve(this.dependencies.cwd ?? "."),
      this.dependencies.trusted,
    );
    const headless = await this.#headless.catch((error) => {
      this.#headless = undefined;
      throw error;
    });
    return headless.parent(activeTools);
  }

  /** A part that failed to open has nothing to close, and the call that needed it has had its error. */
  async #close(): Promise<void> {
    const manager = await this.#loading?.catch(ignore);
    await manager?.dispose();
    const server = await this.#server?.catch(ignore);
    await Promise.all([this.#callbacks.settled(), server?.close()]);
    const headless = await this.#headless?.catch(ignore);
    await headless?.close();
  }

  async #completeId(request: IdRequest): Promise<[Manager, id: string]> {
    const { id } = parseArguments(IdRequest, request);
    const manager = await this.manager();
    return [manager, await manager.completeId(id)];
  }

  async #change(
    action: ChangeAction,
    request: IdRequest | ChangesRequest,
    context: ChangeContext = {},
  ): Promise<RunDetail | ChangeOutcome[]> {
    const manager = await this.manager();
    const { changeRuns } = await import("./api-changes.ts");
    return changeRuns(manager, action, request, {
      ...context,
      cwd: context.extensionContext?.cwd ?? resolve(this.dependencies.cwd ?? "."),
      parent: () => this.parent(context.extensionContext),
    });
  }

  async #start(
    { signal, onUpdate, toolCallId, extensionContext }: SubagentContext,
    launch: Launch,
    cwd?: string,
  ): Promise<RunAnswer> {
    if (signal?.aborted) throw new SubagentError("CANCELLED", "The call was cancelled before the run started.");
    const manager = await this.manager();
    const caller = await this.parent(extensionContext);
    const { parentAt } = await import("../engine.ts");
    const parent = cwd ? parentAt({ cwd: resolve(caller.cwd, cwd) }, caller, manager.installation) : caller;
    const launched = await manager.start(launch, parent, signal);
    if (launched.mode === "background") return { id: launched.id, state: "running" };
    return waitInForeground(manager, launched, { signal, onUpdate, toolCallId });
  }
}

async function* entriesOf(tasks: BatchTasks): AsyncGenerator<Entry> {
  let position = 0;
  for await (const task of tasks) yield { place: `task ${++position}`, read: () => task, fields: fieldsIn(task) };
}

export function sessionIdOf({ extensionContext }: SubagentContext): string | undefined {
  try {
    return extensionContext?.sessionManager.getSessionId();
  } catch {
    // The session has been replaced since the call began.
    return undefined;
  }
}
